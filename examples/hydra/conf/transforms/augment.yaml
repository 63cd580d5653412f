crop:
  _target_: batchwell.transforms.RandomResizedCrop
  size: ${size}
  scale: [0.5, 1]
flip:
  _target_: batchwell.transforms.RandomFlip
  p: 0.5
normalize:
  _target_: batchwell.transforms.Normalize
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
