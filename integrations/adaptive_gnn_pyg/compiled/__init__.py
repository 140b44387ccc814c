"""What ``torch.compile`` records in the place of PyG's code. All of it is traced, never run."""
