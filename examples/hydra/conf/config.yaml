defaults:
  - transforms: augment
  - _self_

dataset: # with the columns image and label
  _target_: batchwell.open
  location: ???
  version: main # a branch, a tag or a number

loader:
  _target_: batchwell.Loader
  _convert_: all # or Hydra turns the transforms, which are dataclasses, back into config
  columns: [image, label]
  # The transforms have names, so that an override can reach one: transforms.flip.p=0.
  transforms: ${oc.dict.values:transforms}
  batch_size: 32
  shuffle: true
  seed: 0

size: 16
epochs: 3
