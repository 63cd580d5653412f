CASES_IN_CI = {
    "chunks": 100,
    "manifests": 200,
}
