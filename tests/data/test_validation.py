"""Value ranges, labels and order, through every container and interface."""

import struct
import zlib

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, PngImagePlugin

import tf_discgan as dg
from tests.helpers import (
    SHAPE,
    ArrayPyDataset,
    build_linear_generator,
    build_small_gan,
    make_images,
    write_images,
)
from tf_discgan.data import arrays, decoding, shuffling
from tf_discgan.models.fit_inputs import create_batches
from zoo.cli import discgan
from zoo.cli import train as train_command

from_tensor_slices = tf.data.Dataset.from_tensor_slices
CLASS_NAMES = ["cat", "dog", "fox"]


def write_16_bit_png(path, pixels):
    """Encodes `pixels` directly, because Pillow cannot write 16-bit RGB PNGs."""

    def pack_chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    height, width, channels = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 16, 2 * (channels == 3), 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(pack_chunk, chunks)))


def read_training_columns(model, data, count, value_range=None, seed=None):
    """Returns the first `count` rows that `fit` would pass to the training step."""
    batches = create_batches(model, data, None, value_range, count, count, seed=seed)
    batches.begin_epoch(is_one_pass=True)
    batch = batches.take_batches(1)
    examples, *labels = (np.asarray(column)[batch.indices[0]] for column in batch.columns)
    return np.asarray(arrays.convert_to_float(examples)), *labels


@pytest.fixture(scope="module")
def conditional_gan():
    return build_small_gan(classes=CLASS_NAMES)


@pytest.mark.parametrize("seed", range(4))
def test_every_container_and_interface_gives_the_same_tensor(seed, tmp_path, monkeypatch):
    rng = np.random.default_rng(seed)
    count, shape = int(rng.integers(3, 20)), (*rng.integers(5, 12, 2).tolist(), [1, 3][seed % 2])
    pixels, gan = make_images(count, shape, seed), build_small_gan(shape)
    twelve_bit = np.rint(pixels * (4095 / 255)).astype(np.uint16)
    for index, image in enumerate(twelve_bit):
        write_16_bit_png(tmp_path / "deep" / f"{index:03}.png", image)
    files = [(write_images(tmp_path / "png", pixels), None), (tmp_path / "deep", (0, 4095))]
    in_memory = []
    for index, (array, value_range) in enumerate(
        [
            (pixels, None),
            (pixels / 127.5 - 1, None),
            (np.float32(pixels / 255), (0, 1)),
            (pixels.astype(np.int64), (0, 255)),
            (twelve_bit, (0, 4095)),
        ]
    ):
        np.save(tmp_path / f"{index}.npy", array)
        np.savez(tmp_path / f"{index}.npz", x_train=array)
        files += [(tmp_path / f"{index}.{suffix}", value_range) for suffix in ("npy", "npz")]
        containers = [
            array,
            from_tensor_slices(array),
            from_tensor_slices(array).batch(4),
            ArrayPyDataset(array),
        ]
        in_memory += [(container, value_range) for container in containers]
    for data, value_range in in_memory:
        (actual,) = read_training_columns(gan, data, count, value_range)
        np.testing.assert_allclose(actual, pixels / 127.5 - 1, atol=3e-4)
    expected_features = dg.statistics(pixels, "identity").features
    for data, value_range in in_memory + files:
        np.testing.assert_array_equal(dg.read_images(data, value_range=value_range), pixels)
        statistics = dg.statistics(data, "identity", value_range=value_range)
        np.testing.assert_array_equal(statistics.features, expected_features)
    received = []
    monkeypatch.setattr(train_command, "train_run", lambda gan, images, *_: received.append(images))
    for path, value_range in files[:2] + files[-6::4]:
        flags = ["--value-range={},{}".format(*value_range)] if value_range else []
        discgan("train", f"--data={path}", f"--out={tmp_path}/run", "--set=width=1", *flags)
        np.testing.assert_array_equal(received.pop(), pixels)


def create_encoder():
    return keras.Sequential([keras.Input(SHAPE), keras.layers.Flatten(), keras.layers.Dense(2)])


UNIT_RANGE_CALLS = {
    "read_images": lambda x, **kwargs: dg.read_images(x, **kwargs),
    "load_images": lambda x, **kwargs: dg.load_images(x, **kwargs),
    "fit": lambda x, **kwargs: build_small_gan().fit(x, epochs=0, **kwargs),
    "fit pipeline": lambda x, **kwargs: build_small_gan().fit(
        from_tensor_slices(x).batch(4), epochs=0, **kwargs
    ),
    "validation": lambda x, **kwargs: build_small_gan().fit(
        make_images(), epochs=0, validation_data=x, **kwargs
    ),
    "samples": lambda x, **kwargs: dg.evaluate(x, make_images(), "identity", **kwargs),
    "real": lambda x, **kwargs: dg.evaluate(
        make_images(), from_tensor_slices(x), "identity", **kwargs
    ),
    "statistics": lambda x, **kwargs: dg.statistics(x, "identity", **kwargs),
    "embedding": lambda x, **kwargs: dg.get_embedding("identity")(x, **kwargs),
    "nearest": lambda x, **kwargs: dg.nearest_images(make_images(), x, **kwargs),
    "monitor": lambda x, **kwargs: dg.ScoreMonitor(x, **kwargs).get_real_statistics(
        build_small_gan()
    ),
    "EDGAN": lambda x, **kwargs: dg.EDGAN([make_images()], "identity").fit(x, **kwargs),
    "adagan": lambda x, **kwargs: dg.adagan(lambda seed: build_small_gan(), x, 1, 1, **kwargs),
    "adapt": lambda x, **kwargs: dg.adapt(create_encoder(), make_images(), x, steps=1, **kwargs),
}


@pytest.mark.parametrize("name", UNIT_RANGE_CALLS)
def test_unit_range_data_requires_value_range(name):
    unit_range_images = np.clip(make_images() / 255, 1e-4, 1 - 1e-4)
    with pytest.raises(ValueError, match=r"value_range=\(0, 1\)"):
        UNIT_RANGE_CALLS[name](unit_range_images)
    UNIT_RANGE_CALLS[name](unit_range_images, value_range=(0, 1))


def test_incorrect_or_malformed_value_range_is_rejected():
    for value_range, message in [((0, 1), "exceed the stated"), ((1, 0), "minimum, maximum")]:
        with pytest.raises(ValueError, match=message):
            dg.read_images(make_images() / 1, value_range=value_range)


def test_value_range_is_not_inferred_from_a_single_batch_or_file(tmp_path):
    pixels = np.concatenate([make_images(8) // 2 + 128, make_images(8)]) / 127.5 - 1
    (actual,) = read_training_columns(build_small_gan(), from_tensor_slices(pixels).batch(4), 16)
    np.testing.assert_allclose(actual, pixels, atol=1e-6)
    write_16_bit_png(tmp_path / "dark.png", np.full((4, 4, 3), 4000))
    with pytest.raises(ValueError, match=r"value_range=\(0, 4095\)"):
        dg.read_images(tmp_path)
    write_16_bit_png(tmp_path / "light.png", np.full((4, 4, 3), 65535))
    assert dg.read_images(tmp_path)[:, 0, 0, 0].tolist() == [15, 255]


def test_sigmoid_generator_requires_output_range(tmp_path):
    rng, discriminator = np.random.default_rng(0), dg.networks.dcgan_discriminator(SHAPE, 2, 2)
    generator = build_linear_generator(rng.normal(size=(3, 36)), np.zeros(36), "sigmoid", SHAPE)
    generator.save(tmp_path / "generator.keras")
    constructors = [
        lambda **kwargs: dg.GAN(generator, discriminator, **kwargs),
        lambda **kwargs: dg.Sampler(generator, **kwargs),
        lambda **kwargs: dg.Member(generator, **kwargs),
        lambda **kwargs: dg.load_model(tmp_path / "generator.keras", **kwargs),
    ]
    for construct in constructors:
        with pytest.raises(ValueError, match=r"output_range=\(0, 1\)"):
            construct()
        construct(output_range=(0, 1)).save(tmp_path / "model.keras")
        model = dg.load_model(tmp_path / "model.keras")
        expected = 2 * np.asarray(generator(model.draw_latents(9, 0))) - 1
        np.testing.assert_allclose(model.sample(9, 0), expected, atol=1e-6)
    flags = [f"--model={tmp_path}/generator.keras", f"--out={tmp_path}/a.npy", "--count=9"]
    with pytest.raises(SystemExit, match="--output-range=0,1"):
        discgan("sample", *flags)
    discgan("sample", *flags, "--output-range=0,1")
    np.testing.assert_allclose(np.load(tmp_path / "a.npy"), (expected + 1) * 127.5, atol=0.51)
    assert dg.evaluate(generator, expected, "identity", 9, output_range=(0, 1)).fid < 1e-3


def test_uint8_vectors_are_not_rescaled():
    vectors = np.random.default_rng(0).integers(0, 256, (20, 3), np.uint8)
    model = dg.Sampler(dg.networks.mlp_generator(3))
    for data in (vectors, from_tensor_slices(vectors)):
        np.testing.assert_array_equal(read_training_columns(model, data, 20)[0], vectors)
    np.testing.assert_array_equal(dg.get_embedding("identity")(vectors), vectors)
    assert np.isin(dg.EDGAN([vectors]).sample(9, 0), vectors).all()
    assert dg.evaluate(vectors, vectors / 1).fid < 1e-6


def test_classes_are_matched_by_name_after_any_transformation(conditional_gan):
    labelled = dg.Labelled(make_images(6), np.array([0, 1, 0, 1, 1, 0]), ["fox", "cat"])
    dataset = dg.load_images(labelled, batch_size=2, shuffle=False, labels=True)
    relabelled = dataset.map(lambda x, y: (x, 1 - y))
    with pytest.raises(ValueError, match=r"dataset\.class_names"):
        read_training_columns(conditional_gan, relabelled, 6)
    relabelled.class_names = ["cat", "fox"]
    for data in [
        labelled,
        dataset,
        dataset.repeat().prefetch(1),
        dataset.unbatch().filter(lambda x, y: y >= 0).cache(),
        dataset.map(lambda x, y: (x[:, ::-1], y)),
        relabelled.take(3),
    ]:
        assert read_training_columns(conditional_gan, data, 6)[1].tolist() == [2, 0, 2, 0, 0, 2]
    other = dg.load_images((make_images(6), CLASS_NAMES * 2), batch_size=2, labels=True)
    with pytest.raises(ValueError, match="combines the labels"):
        read_training_columns(conditional_gan, dataset.concatenate(other), 6)


@pytest.mark.parametrize(
    "labels", [1 - np.eye(3), np.zeros((3, 3)), np.eye(3) * np.nan, np.eye(3, 4), [0, 1, -1]]
)
def test_pipelines_and_arrays_reject_the_same_labels(conditional_gan, labels):
    messages = set()
    for data in [(make_images(3), labels), from_tensor_slices((make_images(3), labels))]:
        with pytest.raises(ValueError, match=r"(?i)label") as error:
            read_training_columns(conditional_gan, data, 3)
        messages.add(str(error.value))
    assert len(messages) == 1


def test_pipeline_accepts_class_names_as_labels():
    dataset = from_tensor_slices((make_images(2), ["猫", "dog"]))
    _, labels = read_training_columns(build_small_gan(classes=["dog", "猫"]), dataset, 2)
    assert labels.tolist() == [1, 0]


def test_unlabelled_rows_are_dropped():
    data = dg.read_labelled_images(dg.Labelled(make_images(3), np.array([1, -1, 0]), ["a", "b"]))
    np.testing.assert_array_equal(data.images, make_images(3)[::2])
    assert (data.labels.tolist(), data.class_names) == ([1, 0], ["a", "b"])
    with pytest.raises(ValueError, match="all are -1"):
        dg.read_labelled_images((make_images(2), [-1, -1]))


def test_split_directories_are_not_treated_as_classes(tmp_path):
    for name, count in {"train/cat": 1, "train/dog": 2, "val/cat": 4, "val/dog": 8}.items():
        write_images(tmp_path / "data" / name, make_images(count))
    for split, count in [(None, 3), ("val", 12), ("train+val", 15)]:
        data = dg.read_labelled_images(tmp_path / "data", split=split)
        assert (len(data.images), data.class_names) == (count, ["cat", "dog"])
    for name in ("car", "train"):
        write_images(tmp_path / "vehicles" / name, make_images(1))
    assert dg.read_labelled_images(tmp_path / "vehicles").class_names == ["car", "train"]


def test_symbolic_links_do_not_drop_classes(tmp_path):
    for name in ("cat", "cat/young", "dog"):
        write_images(tmp_path / name, make_images(1))
    (tmp_path / "cat/link").symlink_to("../dog")
    (tmp_path / "kitten").symlink_to("cat/young")
    data = dg.read_labelled_images(tmp_path)
    assert (data.labels.tolist(), data.class_names) == ([0, 1, 2], ["cat", "dog", "kitten"])
    (tmp_path / "canine").symlink_to("dog")
    with pytest.raises(ValueError, match="'dog' and 'canine' link to the same directory"):
        dg.read_labelled_images(tmp_path)


def test_malformed_or_large_metadata_loads_and_skipped_files_are_summarised(tmp_path, caplog):
    image = Image.fromarray(np.kron(np.uint8([[0, 250]]), np.ones((16, 16), np.uint8)))
    tags = struct.pack("<HHII", 274, 3, 1, 6) + struct.pack("<HHI4s", 282, 2, 3, b"72")
    image.save(
        tmp_path / "a.jpg", exif=b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    )
    np.testing.assert_allclose(dg.read_images(tmp_path / "a.jpg")[0, 8::16, 8, 0], [0, 250], atol=3)
    metadata = PngImagePlugin.PngInfo()
    metadata.add_itxt("XML:com.adobe.xmp", "x" * 1_500_000, zip=True)
    image.save(tmp_path / "b.png", pnginfo=metadata)
    for name in ["z.png", *(f"{index}.txt" for index in range(300))]:
        (tmp_path / name).write_text("caption")
    assert len(dg.read_images(tmp_path)) == 2
    assert len(caplog.text.splitlines()) <= 10
    assert "z.png" in caplog.text
    assert "293 .txt" in caplog.text


@pytest.mark.parametrize("channels", [1, 3])
def test_both_png_decoders_give_the_same_pixels(channels, tmp_path, monkeypatch):
    metadata = PngImagePlugin.PngInfo()
    metadata.add(b"gAMA", struct.pack(">I", 100_000))
    directory = write_images(tmp_path, make_images(3, (9, 7, channels)))
    Image.open(directory / "000.png").save(directory / "gamma.png", pnginfo=metadata)
    (directory / "truncated.png").write_bytes((directory / "000.png").read_bytes()[:60])
    arguments = [(None, None), (5, 1), (5, 3)]
    actual = [dg.read_images(directory, *pair) for pair in arguments]
    monkeypatch.setattr(decoding, "_MAX_SMALL_PIXELS", 0)
    for pixels, pair in zip(actual, arguments, strict=True):
        assert len(pixels) == 4
        np.testing.assert_array_equal(pixels, dg.read_images(directory, *pair))


def test_sorted_pipeline_is_shuffled_by_the_seed(conditional_gan):
    labels = np.arange(240) // 80
    pixels = np.broadcast_to(np.uint8(labels)[:, None, None, None], (240, *SHAPE))
    for data in (from_tensor_slices((pixels, labels)).batch(8), ArrayPyDataset(pixels, labels)):
        x, y = read_training_columns(conditional_gan, data, 60, seed=0)
        np.testing.assert_allclose((x[:, 0, 0, 0] + 1) * 127.5, y, atol=1e-3)
        assert np.bincount(y, minlength=3).min() > 10
        np.testing.assert_array_equal(
            read_training_columns(conditional_gan, data, 60, seed=0)[1], y
        )
        assert not read_training_columns(conditional_gan, data, 60)[1].any()


@pytest.mark.parametrize("seed", range(10))
def test_shuffling_and_rebatching_keep_every_row_once(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(shuffling, "MAX_BUFFER_BYTES", 8 * int(rng.integers(2, 300)))
    rows, batch_size = np.arange(200), int(rng.integers(1, 50))
    chunks = [(x, -x) for x in np.split(rows, np.unique(rng.integers(1, 200, 9)))]
    batches = list(shuffling.rebatch_rows(shuffling.shuffle_rows(chunks, rng), batch_size))
    assert {len(x) for x, _ in batches[:-1]} == {batch_size}
    actual, negated = shuffling.concatenate_batches(batches)
    assert sorted(actual) == sorted(-negated) == list(rows) != list(actual)
    np.testing.assert_array_equal(actual, -negated)
