"""A folder of images, whose subfolders name the classes and perhaps the splits."""

from pathlib import Path

from batchwell.store.columns import Label, Text
from batchwell.store.errors import DataError, NotFoundError, OptionError, suggest
from batchwell.store.sources.image_files import SPLITS, Columns, ImageFiles, folders_at
from batchwell.store.sources.listing import list_images
from batchwell.store.sources.spelling import class_name


def class_folders(root: Path, fixed: Label | None, output: Path | None = None) -> ImageFiles:
    """The images in `root/[split/][class/]...`, in the order of their paths."""
    paths, empty_folders = list_images(root)
    if not paths:
        raise NotFoundError(f"There are no images in {root}.")
    tops = folders_at(0, paths)
    depth = int(_are_splits(root, set(tops), fixed))
    columns: Columns = {"path": (Text(), paths)}
    if depth:
        columns = {**columns, "split": (Text(), tops)}
    names = list(map(class_name, folders_at(1, paths) if depth else tops))
    if not any(names):
        if fixed is not None:
            raise OptionError(f"classes is given, but {root} has no class folders.")
        return ImageFiles(root, columns)
    if "" in names:
        raise DataError(
            f"{root / paths[names.index('')]} is in no class folder, though other images are. "
            "Move it, read its folder on its own, or give a label file."
        )
    if fixed is not None and (unknown := set(names) - set(fixed.names)):
        raise DataError(
            f"The folder {min(unknown)!r} in {root} is not one of classes. "
            + suggest(min(unknown), fixed.names)
        )
    found = {*names, *_empty_classes(root, empty_folders, depth, output)}
    return ImageFiles(root, {"label": (fixed or Label(sorted(found), grow=True), names), **columns})


def _are_splits(root: Path, folders: set[str], fixed: Label | None) -> bool:
    splits = {name for name in folders if name.lower() in SPLITS} - set(
        fixed.names if fixed else ()
    )
    others = folders - splits
    # One such name among others is a class: CIFAR-100 has trains.
    if others and len(splits) > 1:
        raise DataError(
            f"{root} has the splits {', '.join(sorted(splits))}, and also images in "
            f"{root / min(others)}. Move those, or read one split at a time. "
            "If these are all classes, name them in classes (--classes)."
        )
    return not others


def _empty_classes(root: Path, folders: list[str], depth: int, output: Path | None) -> list[str]:
    """An empty class keeps its number, so that two folders of the same classes agree."""
    names = []
    for folder in filter(lambda folder: folder.count("/") == depth, folders):
        split, _, name = folder.rpartition("/")
        is_output = output and output.resolve().is_relative_to((root / folder).resolve())
        if not is_output and (not split or split.lower() in SPLITS):
            names.append(class_name(name))
    return names
