"""Loading images from directories, NumPy files and TFDS."""

import io
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from PIL import Image, ImageOps

import tf_discgan as dg
from tests.helpers import make_images
from tf_discgan.data import storage
from tf_discgan.data.pipelines import disable_autotune

RED, WHITE = (255, 0, 0), (255, 255, 255)


def save_and_read_image(tmp_path, image, name, channels=None, size=None, **settings):
    image.save(tmp_path / name, **settings)
    return dg.read_images(tmp_path, size, channels)[0]


def test_each_image_loads_once_and_hidden_or_system_files_are_ignored(tmp_path, caplog):
    formats = {
        "a.JPG": "JPEG",
        "b/Ü.Png": "PNG",
        "b/猫/c.webp": "WEBP",
        "d.bmp": "BMP",
        "e.TIF": "TIFF",
    }
    formats |= {"f.gif": "GIF", "really_png.jpg": "PNG", "none": "JPEG", "g.jfif": "JPEG"}
    ignored_filenames = ["._a.JPG", ".hidden/h.png", "__MACOSX/i.png", "Thumbs.db", "@eaDir/j.png"]
    for index, (name, image_format) in enumerate(
        {**formats, **dict.fromkeys(ignored_filenames, "PNG")}.items()
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8 + index, 30 - index), RED).save(tmp_path / name, image_format)
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    actual = dg.read_images(tmp_path, size=(4, 6))
    np.testing.assert_allclose(actual, np.broadcast_to(RED, (len(formats), 4, 6, 3)), atol=3)
    assert not caplog.text


def test_invalid_files_are_logged_and_skipped(tmp_path, caplog):
    Image.fromarray(make_images(1, (64, 64, 3))[0]).save(tmp_path / "good.jpg")
    jpeg_bytes = (tmp_path / "good.jpg").read_bytes()
    header = b"IHDR" + struct.pack(">IIBBBBB", 14_000, 12_600, 8, 0, 0, 0, 0)
    oversized_png = (
        b"\x89PNG\r\n\x1a\n\0\0\0\r"
        + header
        + struct.pack(">I", zlib.crc32(header))
        + b"\0\0\0\0IDAT"
    )
    invalid_files = {
        "cut.jpg": jpeg_bytes[: len(jpeg_bytes) // 2],
        "empty.png": b"",
        "page.jpg": b"<html>",
        "huge.png": oversized_png,
    }
    for name, content in invalid_files.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "gone.png").symlink_to("nowhere")
    assert len(dg.read_images(tmp_path)) == 1
    for text in ["5 of 6", "175,000,000 pixels", "gone.png", *invalid_files]:
        assert text in caplog.text


@pytest.mark.parametrize(
    ("mode", "colour", "name", "expected"),
    [
        ("L", 77, "a.png", (77, 77, 77)),
        ("1", 1, "a.png", WHITE),
        ("RGBA", (255, 0, 0, 0), "a.png", WHITE),
        ("RGBA", (0, 0, 0, 128), "a.tiff", (127, 127, 127)),
        ("LA", (0, 0), "a.png", WHITE),
        ("CMYK", (0, 255, 255, 0), "a.jpg", RED),
        ("CMYK", (0, 255, 255, 0), "a.tiff", RED),
        ("P", RED, "a.png", RED),
        ("F", 0.5, "a.tiff", (128, 128, 128)),
    ],
)
def test_image_modes_convert_to_rgb(tmp_path, mode, colour, name, expected):
    actual = save_and_read_image(tmp_path, Image.new(mode, (8, 8), colour), name, channels=3)
    np.testing.assert_allclose(actual[3, 3], expected, atol=2)


@pytest.mark.parametrize(("mode", "name"), [("P", "a.gif"), ("P", "a.png"), ("L", "a.png")])
def test_transparent_colour_is_composited_over_white(tmp_path, mode, name):
    assert (
        save_and_read_image(tmp_path, Image.new(mode, (4, 4), 0), name, transparency=0).min() == 255
    )


@pytest.mark.parametrize(("name", "byte_order"), [("a.png", "<"), ("a.tiff", "<"), ("a.tiff", ">")])
def test_16_bit_values_scale_linearly_to_8_bits(tmp_path, name, byte_order):
    ramp = np.tile(np.linspace(0, 65535, 52).astype(f"{byte_order}u2"), (4, 1))
    actual = save_and_read_image(tmp_path, Image.fromarray(ramp), name)
    np.testing.assert_allclose(actual[0, :, 0], np.arange(52) * 5, atol=1)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tiff"])
def test_exif_orientation_is_applied(tmp_path, name, orientation):
    upright = np.kron(np.uint8([[0, 50, 100], [150, 200, 250]]), np.ones((16, 16), np.uint8))
    stored = upright.T if orientation > 4 else upright
    flip_axes = {2: 1, 3: (0, 1), 4: 0, 6: 0, 7: (0, 1), 8: 1}.get(orientation, ())
    exif = Image.Exif()
    exif[274] = orientation
    actual = save_and_read_image(
        tmp_path, Image.fromarray(np.flip(stored, flip_axes)), name, 1, exif=exif
    )
    np.testing.assert_allclose(actual[8::16, 8::16, 0], upright[::16, ::16], atol=6)


def test_images_are_cropped_and_antialiased(tmp_path):
    stripes = Image.fromarray(np.tile(np.uint8([0, 255]), (90, 45)))
    actual = save_and_read_image(tmp_path, ImageOps.expand(stripes, (200, 0), 128), "a.png", size=7)
    np.testing.assert_allclose(actual, 128, atol=8)
    actual = save_and_read_image(
        tmp_path, ImageOps.expand(Image.new("L", (90, 90), 255), (0, 99)), "a.png", size=9
    )
    assert actual.min() > 230


def test_directories_are_decoded_once_and_shuffled_across_classes(tmp_path):
    for index in range(40):
        directory = tmp_path / "data" / ["10", "9"][index // 20] / "deeper"
        directory.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), index).save(directory / f"{index}.png")
    data = dg.load_images(tmp_path / "data", batch_size=16, labels=True)
    (tmp_path / "data").rename(tmp_path / "gone")
    assert data.class_names == ["9", "10"]
    epochs = [np.concatenate([x[:, 0, 0, 0] for x, _ in data]) for _ in range(2)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(40))
    assert not np.array_equal(*epochs)
    x, y = next(data.as_numpy_iterator())
    np.testing.assert_array_equal(y, x[:, 0, 0, 0] < 20)
    assert 0 < y.sum() < 16


def test_data_above_the_memory_limit_is_memory_mapped(monkeypatch):
    monkeypatch.setattr(storage, "MEMORY_LIMIT_BYTES", 1000)
    for count, is_memory_mapped in [(27, False), (28, True), (500, True)]:
        stored = storage.stack_examples(make_images(count))
        assert isinstance(stored, np.memmap) == is_memory_mapped
        np.testing.assert_array_equal(stored, make_images(count))


def test_numpy_files_load_with_splits_and_reject_pickles(tmp_path):
    train, test = make_images(9), make_images(4, seed=1)
    np.savez(tmp_path / "a.npz", x_train=train[..., 0], y_train=np.arange(9) % 3, x_test=test)
    np.save(tmp_path / "a.npy", train / 127.5 - 1)
    actual = dg.read_labelled_images(tmp_path / "a.npz")
    assert (actual.class_names, actual.labels[:4].tolist()) == (["0", "1", "2"], [0, 1, 2, 0])
    np.testing.assert_array_equal(actual.images, train)
    np.testing.assert_array_equal(dg.read_images(tmp_path / "a.npy"), train)
    np.testing.assert_array_equal(dg.read_images(tmp_path / "a.npz", split="test"), test)
    with pytest.raises(ValueError, match="value_range"):
        dg.read_images(make_images() / 255)
    np.save(tmp_path / "pickled.npy", np.array([io.StringIO]), allow_pickle=True)
    with pytest.raises(ValueError, match="file of numbers"):
        dg.read_images(tmp_path / "pickled.npy")


@pytest.mark.parametrize(
    ("shape", "message"),
    [((5, 3, 8, 8), "channels-first"), ((8, 8, 3), "one image"), ((5, 64), "Reshape")],
)
def test_ambiguous_layouts_raise_descriptive_errors(shape, message):
    with pytest.raises(ValueError, match=message):
        dg.read_images(np.zeros(shape, np.uint8))


class LocalShapes(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    directory = None

    def _info(self):
        label = tfds.features.ClassLabel(names=["dark", "light"])
        features = tfds.features.FeaturesDict({"image": tfds.features.Image(), "label": label})
        return tfds.core.DatasetInfo(builder=self, features=features)

    def _split_generators(self, downloads):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        for path in sorted(self.directory.glob("*.png")):
            yield path.name, {"image": path, "label": path.stem[:-1]}
        if not self.directory.exists():
            raise ConnectionError("quota exceeded")


@pytest.fixture
def local_tfds(tmp_path, monkeypatch):
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    monkeypatch.setattr(LocalShapes, "directory", tmp_path / "files")
    return tmp_path / "files"


def test_tfds_builder_loads_by_name(local_tfds):
    local_tfds.mkdir()
    for index, name in enumerate(["dark", "light", "light"]):
        Image.new("RGB", (9 + index, 9), WHITE if index else 0).save(
            local_tfds / f"{name}{index}.png"
        )
    actual = dg.read_labelled_images("local_shapes", size=5)
    assert (actual.images.shape, actual.class_names) == ((3, 5, 5, 3), ["dark", "light"])
    np.testing.assert_array_equal(actual.images[:, 0, 0, 0], 255 * actual.labels)
    assert [len(batch) for batch in dg.load_images("local_shapes", batch_size=2)] == [2, 1]


def test_failed_tfds_download_reports_the_cause_and_suggests_a_directory(local_tfds):
    with pytest.raises(OSError, match=r"(?s)quota exceeded.*pass their directory"):
        dg.load_images("local_shapes")
    with pytest.raises(FileNotFoundError, match="not a file, a directory or a TFDS"):
        dg.load_images("fotos")


def test_load_images_shuffles_when_seed_is_none():
    pixels = np.arange(50, dtype=np.uint8).reshape(50, 1, 1, 1) * np.ones((4, 4, 1), np.uint8)
    order = np.concatenate(list(dg.load_images(pixels, seed=None)))[:, 0, 0, 0].tolist()
    assert order != sorted(order) == list(range(50))


def test_disable_autotune_preserves_an_explicit_setting():
    dataset, options = tf.data.Dataset.range(3), tf.data.Options()
    options.autotune.enabled = True
    assert disable_autotune(dataset).options().autotune.enabled is False
    assert disable_autotune(dataset.with_options(options)).options().autotune.enabled is True
