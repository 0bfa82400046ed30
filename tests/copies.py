"""The same few images, written in each layout that users have."""

import io
import pickle
import shutil
from collections import defaultdict

import numpy as np
import pyarrow
from PIL import Image
from pyarrow import parquet

from fewshot_cert.data.benchmarks import BENCHMARKS
from fewshot_cert.data.catalogue import open_dataset
from fewshot_cert.data.episodes import Episodes
from fewshot_cert.data.source import SPLITS


def sample(name, classes=3, images=4):
    """(split, class, pixels) for the last few classes of each split, in no helpful order."""
    benchmark, rng = BENCHMARKS[name], np.random.default_rng(0)
    known = benchmark.classes(next(iter(benchmark.class_lists)))
    items = [
        (split, label, rng.integers(0, 256, (32, 32, 3), np.uint8))
        for split in SPLITS
        for label in sorted(c for c in known if known[c] == split)[-classes:]
        for _ in range(images)
    ]
    return [items[index] for index in rng.permutation(len(items))]


def opened(name, root, **options):
    options = {"image_size": 32, "channels": 3, "may_download": False} | options
    return open_dataset(name, data_root=root, **options)


def episodes_of(dataset):
    """The pixels of a few episodes from each split."""
    series = [Episodes(s, ways=2, shots=2, queries=1, seed=0) for s in dataset.splits.values()]
    drawn = [(episodes.split, episodes[number]) for episodes in series for number in range(3)]
    return [split.pixels(np.hstack([e.support, e.query])).numpy().tobytes() for split, e in drawn]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def of_split(items, split):
    chosen = [item for item in items if item[0] == split]
    return [item[1] for item in chosen], np.stack([item[2] for item in chosen])


def class_folders(folder, items):
    for index, (_, label, pixels) in enumerate(items):
        write(folder / label / f"{index}.png", png(pixels))


def split_folders(folder, items):
    class_folders(folder, [(s, f"{s}/{label}", pixels) for s, label, pixels in items])


def tables(folder, items):
    for split in SPLITS:
        rows = [f"{i}.png,{label}\n" for i, (s, label, _) in enumerate(items) if s == split]
        write(folder / f"{split}.csv", "filename,label\n" + "".join(rows))
    for index, (_, _, pixels) in enumerate(items):
        write(folder / "images" / f"{index}.png", png(pixels))


def bertinetto(folder, items):
    class_folders(folder / "data", items)
    for split in SPLITS:
        labels = dict.fromkeys(of_split(items, split)[0])
        write(folder / "splits" / "bertinetto" / f"{split}.txt", "\n".join(labels))


def ren(folder, items, protocol=2, key=str, val="validation"):
    for split in SPLITS:
        labels, images = of_split(items, split)
        rows = defaultdict(list)
        for row, label in enumerate(labels):
            rows[key(label)].append(np.int64(row))
        content = {key("image_data"): images, key("class_dict"): rows}
        name = f"mini-imagenet-cache-{val if split == 'val' else split}.pkl"
        write(folder / name, pickle.dumps(content, protocol))


def metaoptnet_mini(folder, items, named=True):
    files = {"train_phase_train": "train", "val": "val", "test": "test"}
    for name, split in (files | {"train_phase_val": "train", "train_phase_test": "train"}).items():
        labels, images = of_split(items, split)
        numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
        content = {"data": images if name in files else ~images}
        content["labels"] = [numbers[label] for label in labels]
        content |= {"catname2label": numbers} if named else {}
        write(folder / f"miniImageNet_category_split_{name}.pickle", pickle.dumps(content, 2))


def cifar_number(label):
    return sorted(BENCHMARKS["cifar_fs"].classes("bertinetto")).index(label)


def metaoptnet_cifar(folder, items):
    for split in SPLITS:
        labels, images = of_split(items, split)
        content = {"data": images, "labels": list(map(cifar_number, labels))}
        write(folder / f"CIFAR_FS_{split}.pickle", pickle.dumps(content))


def cifar_halves(items):
    for half, part in (("train", items[5:]), ("test", items[:5])):
        yield half, [cifar_number(item[1]) for item in part], np.stack([item[2] for item in part])


def planes(images):
    return images.transpose(0, 3, 1, 2).reshape(len(images), -1)


def cifar_binary(folder, items):
    for half, numbers, images in cifar_halves(items):
        rows = np.column_stack([np.full(len(numbers), 19), numbers, planes(images)])
        write(folder / "cifar-100-binary" / f"{half}.bin", rows.astype(np.uint8).tobytes())


def cifar_python(folder, items):
    for half, numbers, images in cifar_halves(items):
        content = {b"data": planes(images), b"fine_labels": numbers}
        write(folder / "cifar-100-python" / half, pickle.dumps(content, 2))


def cifar_parquet(folder, items):
    folder.mkdir(parents=True, exist_ok=True)
    for half, numbers, images in cifar_halves(items):
        columns = {"img": [{"bytes": png(i), "path": None} for i in images], "fine_label": numbers}
        parquet.write_table(pyarrow.table(columns), folder / f"{half}-00000-of-00001.parquet")


def cub(folder, items):
    images = folder / "CUB_200_2011" / "images"
    class_folders(images, items)
    lines = [f"{i + 1} {label}/{i}.png\r\n" for i, (_, label, _) in enumerate(items)]
    write(images.with_suffix(".txt"), "".join(lines))
    write(images / items[0][1] / "0_rgb.png", png(items[0][2]))  # as in one popular copy


def omniglot(folder, items):
    class_folders(folder / "images_background", [i for i in items if i[0] != "test"])
    class_folders(folder / "images_evaluation", [i for i in items if i[0] == "test"])


def packed(writer, kind, rename=lambda name: name):
    """A writer of the same layout, with each top folder in an archive of its own."""

    def write_packed(folder, items):
        writer(folder, items)
        for inner in list(folder.iterdir()):
            archive = shutil.make_archive(inner, kind, folder, inner.name)
            shutil.move(archive, rename(archive))
            shutil.rmtree(inner)

    return write_packed
