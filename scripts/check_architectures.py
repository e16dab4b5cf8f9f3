"""Checks that rillet agrees with TensorFlow on an export of each Keras Applications family, with random weights.

Run it as `python scripts/check_architectures.py [NAME ...]`. It needs the `test` extra.
"""

import argparse
import os
import sys
import tempfile
import traceback
from pathlib import Path

FAMILIES = [
    "ConvNeXtTiny",
    "DenseNet121",
    "EfficientNetB0",
    "EfficientNetV2B0",
    "InceptionResNetV2",
    "InceptionV3",
    "MobileNet",
    "MobileNetV2",
    "MobileNetV3Small",
    "NASNetMobile",
    "ResNet50",
    "ResNet50V2",
    "VGG16",
    "Xception",
]


def agrees(name, size):
    import architectures
    import keras

    keras.utils.clear_session()
    keras.utils.set_random_seed(0)
    build = getattr(keras.applications, name)
    model = build(weights=None, input_shape=(size, size, 3), classifier_activation=None)
    try:
        with tempfile.TemporaryDirectory() as folder:
            error = architectures.relative_error(model, architectures.images(size), folder)
    except Exception:
        print(f"FAILED {name}\n{traceback.format_exc()}", flush=True)
        return False
    passed = error < architectures.TOLERANCE
    print(f"{'passed' if passed else 'FAILED'} {name:20} relative error {error:.1e}", flush=True)
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=FAMILIES, help="models in keras.applications")
    parser.add_argument("--size", type=int, default=128, help="the images' height and width")
    arguments = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    results = [agrees(name, arguments.size) for name in arguments.names]
    print(f"{sum(results)} of {len(results)} passed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
