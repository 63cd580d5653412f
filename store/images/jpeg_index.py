def build_index(file):
    return None
