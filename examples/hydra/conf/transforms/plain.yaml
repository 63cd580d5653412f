resize:
  _target_: batchwell.transforms.Resize
  size:
    - ${size}
    - ${size}
normalize:
  _target_: batchwell.transforms.Normalize
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
