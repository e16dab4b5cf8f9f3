from rillet._src.ops.patches import extract_volume_patches
