stages:
  # The dataset's folder is no dependency: tags, other branches and gc all change its files.
  pin:
    cmd: python pin.py
    always_changed: true
    outs:
      - dataset.json:
          cache: false
  train:
    cmd: python train.py
    deps:
      - dataset.json
      - train.py
    params:
      - epochs
    outs:
      - weights.npy
    metrics:
      - metrics.json:
          cache: false
