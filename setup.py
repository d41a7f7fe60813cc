from pathlib import Path

from setuptools import find_packages, setup

LITERT_REQUIREMENTS = ["ai-edge-litert>=2"]
ONNX_REQUIREMENTS = ["onnxruntime>=1.20", "tf2onnx>=1.17"]

setup(
    name="tf-discgan",
    version="0.1.0",
    description="Discrepancy GANs, ensembles and spectrum control for Keras 3",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.12,<3.15",
    packages=find_packages(include=["tf_discgan*", "zoo*"]),
    package_data={"tf_discgan": ["py.typed"], "zoo": ["demo_data/*", "weights/*/*"]},
    entry_points={"console_scripts": ["discgan = zoo.cli:main"]},
    # BUILD_NOTES.md gives the reason for each.
    install_requires=[
        "absl-py>=2",
        "filelock>=3.12",
        "huggingface-hub>=1",
        "imagecodecs",
        "importlib-resources",
        "keras>=3.16,<3.17",
        "matplotlib>=3.8",
        "numpy>=2,<2.6",
        "pillow>=11.3",
        "safetensors>=0.4",
        "scipy>=1.15",
        "setuptools<81",
        "tensorboard>=2.22",
        "tensorflow>=2.22,<3",
        "tensorflow-datasets>=4.9.10",
        "tensorflow-hub>=0.16.1",
        "tqdm>=4.66",
    ],
    extras_require={
        "cuda": ["tensorflow[and-cuda]; sys_platform == 'linux'"],
        "litert": LITERT_REQUIREMENTS,
        "onnx": ONNX_REQUIREMENTS,
        "test": [
            *("cvxpy", "ipykernel", "jax", "mypy", "nbclient", "pytest", "pytest-xdist", "ruff"),
            *LITERT_REQUIREMENTS,
            *ONNX_REQUIREMENTS,
        ],
    },
)
