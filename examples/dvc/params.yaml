dataset: photos.well # with the columns image and label
branch: main # or a tag
epochs: 3
