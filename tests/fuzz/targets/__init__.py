CASES_IN_CI = {
    "chunks": 100,
    "manifests": 200,
    "checkpoints": 400,
    "safetensors": 400,
    "datums": 3000,
    "tar": 500,
    "filters": 1500,
    "layer_options": 300,
    "graphs": 100,
    "recordings": 150,
    "png": 500,
    "jpeg": 0,  # tests/images/test_kernels.py runs the same trials.
}
