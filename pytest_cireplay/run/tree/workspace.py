"""Applies the inputs of actions/checkout to a Snapshot: submodules, sparse patterns, LFS and conversions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

from pytest_cireplay.hostgit import lfs
from pytest_cireplay.hostgit.process import join_entries, split_entries
from pytest_cireplay.model.plan import CheckoutOptions, Difference, Submodules
from pytest_cireplay.run.tree.plain import LINK
from pytest_cireplay.run.tree.snapshot import Snapshot
from pytest_cireplay.run.tree.staging import StagedTree, create_git_directory
from pytest_cireplay.store.files import read_record, read_regular_file, write_record
from pytest_cireplay.store.layout import compute_key

_LFS = "filter=lfs"
_ATTRIBUTES = ("filter", "eol", "ident", "working-tree-encoding")


def select_workspace(snapshot: Snapshot, options: CheckoutOptions) -> Snapshot:
    """Return the files of `snapshot` that a checkout with `options` creates."""
    if not options.enabled:
        return Snapshot(snapshot.project, {})
    if not snapshot.trees:
        return snapshot
    workspace = _select_submodules(snapshot, options.submodules)
    if options.sparse_patterns:
        workspace = _select_sparse(workspace, options)
    attributes = _get_checkout_attributes(snapshot)
    digests = dict(workspace.digests)
    for name in digests.keys() & attributes.keys():
        if conversions := [each for each in attributes[name] if each != _LFS]:
            digests[name] = " ".join([digests[name], *conversions])
    if options.autocrlf:
        digests = {name: f"{digest} autocrlf" for name, digest in digests.items()}
    differences = tuple(_report_unfiltered(workspace))
    workspace = replace(workspace, digests=digests, autocrlf=options.autocrlf, differences=differences)
    if not options.lfs:
        return workspace
    lfs_names = [name for name in attributes if _LFS in attributes[name] and name in digests]
    return _resolve_lfs_pointers(
        workspace, [name for name in lfs_names if not digests[name].startswith(LINK)]
    )


def _select_submodules(snapshot: Snapshot, mode: Submodules) -> Snapshot:
    """Return `snapshot` with each submodule that `mode` does not check out as an empty directory."""
    if mode == Submodules.RECURSIVE:
        return snapshot
    max_depth = 1 if mode == Submodules.TOP_LEVEL else 0
    prefixes = [prefix for prefix in snapshot.trees if prefix]
    emptied = [prefix for prefix in prefixes if sum(map(prefix.startswith, prefixes)) == max_depth + 1]
    if not emptied:
        return snapshot
    remaining = _remove_paths(snapshot, [], emptied)
    return replace(remaining, submodules=(*remaining.submodules, *(path.rstrip("/") for path in emptied)))


def _select_sparse(snapshot: Snapshot, options: CheckoutOptions) -> Snapshot:
    """Return `snapshot` without the paths that `git sparse-checkout set` excludes."""
    tree = snapshot.trees[""]
    with _create_scratch_directory(tree) as scratch:
        # `git sparse-checkout` writes to the git directory, so use a temporary one.
        config = f"[core]\nsparseCheckout = true\nsparseCheckoutCone = {options.sparse_cone_mode}\n"
        create_git_directory(scratch / "git", read_regular_file(tree.store / "config") + config)
        alternates = scratch / "git" / "objects" / "info" / "alternates"
        alternates.parent.mkdir()
        alternates.write_text(f"{tree.store.as_posix()}/objects\n", encoding="utf-8", newline="\n")
        isolated = replace(tree, store=scratch / "git")
        run_git = partial(isolated.run_git, index=scratch / "index", work_tree=scratch / "empty")
        run_git("read-tree", tree.tree_id)
        run_git("sparse-checkout", "set", "--stdin", stdin="\n".join(options.sparse_patterns))
        entries = split_entries(run_git("ls-files", "-z", "-t"))
    skipped = [entry.removeprefix("S ") for entry in entries if entry.startswith("S ")]
    submodule_prefixes = list(snapshot.trees.keys() & {f"{name}/" for name in skipped})
    return replace(_remove_paths(snapshot, skipped, submodule_prefixes), skipped=tuple(skipped))


def _remove_paths(snapshot: Snapshot, names: Sequence[str], prefixes: Sequence[str]) -> Snapshot:
    """Return `snapshot` without the paths in `names`, and without those that start with one of `prefixes`."""
    removed_names, removed_prefixes = set(names), tuple(prefixes)

    def is_included(name: str) -> bool:
        return name not in removed_names and not name.startswith(removed_prefixes)

    return replace(
        snapshot,
        digests={name: digest for name, digest in snapshot.digests.items() if is_included(name)},
        untracked=frozenset(filter(is_included, snapshot.untracked)),
        submodules=tuple(filter(is_included, snapshot.submodules)),
        trees={prefix: tree for prefix, tree in snapshot.trees.items() if is_included(prefix)},
    )


@contextmanager
def _create_scratch_directory(tree: StagedTree) -> Iterator[Path]:
    """Yield a temporary directory, which contains the empty directory `empty`."""
    with TemporaryDirectory(dir=tree.store) as scratch:
        Path(scratch, "empty").mkdir()
        yield Path(scratch)


def _get_checkout_attributes(snapshot: Snapshot) -> dict[str, list[str]]:
    """Return, for each file that has some, the attributes that change its content on checkout."""
    attribute_files = snapshot.group_by_tree(snapshot.find_by_suffix(".gitattributes"))
    if not attribute_files:
        return {}
    attributes: dict[str, list[str]] = {}
    names_by_prefix = snapshot.group_by_tree(snapshot.digests)
    for prefix, files in attribute_files.items():
        tree, names = snapshot.trees[prefix], join_entries(names_by_prefix[prefix])
        key = compute_key(names, [snapshot.digests[prefix + name] for name in files])
        record = read_record(tree.store / "attributes.json")
        if record.get("key") != key:
            record = {"key": key, "attributes": _query_attributes(tree, names)}
            write_record(tree.store / "attributes.json", record)
        attributes |= {prefix + name: values for name, values in record["attributes"].items()}
    return attributes


def _query_attributes(tree: StagedTree, names: str) -> dict[str, list[str]]:
    with _create_scratch_directory(tree) as scratch:
        run_git = partial(tree.run_git, index=scratch / "index", work_tree=scratch / "empty")
        run_git("read-tree", tree.tree_id)
        fields = split_entries(
            run_git("check-attr", "--cached", "-z", "--stdin", "text", *_ATTRIBUTES, stdin=names)
        )
    attributes: dict[str, list[str]] = {}
    text = ""
    for name, attribute, value in batched(fields, 3, strict=True):
        if attribute == "text":
            text = value
        elif value not in ("unspecified", "unset", "lf") and (attribute != "filter" or value == "lfs"):
            # Whether `eol` converts a file depends on `text`.
            description = f"eol={value},text={text}" if attribute == "eol" else f"{attribute}={value}"
            attributes.setdefault(name, []).append(description)
    return attributes


def _report_unfiltered(snapshot: Snapshot) -> Iterator[Difference]:
    for prefix, tree in snapshot.trees.items():
        for name, filter_name in tree.unfiltered.items():
            why = f"its clean filter `{filter_name}` does not run on the host. Stage the file with `git add`"
            yield Difference(aspect="commit", name=prefix + name, ci="filtered", local="unfiltered", why=why)


def _resolve_lfs_pointers(snapshot: Snapshot, names: Sequence[str]) -> Snapshot:
    """Return `snapshot` with the content of each LFS file in `names` that this machine has."""
    digests, external, missing = dict(snapshot.digests), dict(snapshot.external), []
    object_ids = {}
    for prefix, members in snapshot.group_by_tree(names).items():
        tree = snapshot.trees[prefix]
        storage = lfs.find_storage(tree.root)
        pointers = tree.read_blobs([digests[prefix + name].split()[1] for name in members])
        for name, pointer in zip(members, pointers, strict=True):
            object_id = lfs.parse_pointer(pointer)
            if object_id is None:
                continue
            source = storage / lfs.get_object_path(object_id)
            if not source.is_file():
                source = tree.root / name  # An edit is not in LFS's storage before `git add`.
                if not lfs.is_content_of(source, pointer):
                    missing.append(prefix + name)
                    continue
            external[prefix + name] = source
            object_ids[prefix + name] = object_id
            digests[prefix + name] += " lfs"
    differences = snapshot.differences
    if missing:
        why = "this clone lacks the LFS content. Run `git lfs fetch`"
        name = missing[0] if len(missing) == 1 else f"{missing[0]} and {len(missing) - 1} more"
        differences += (
            Difference(aspect="commit", name=name, ci="content", local="an LFS pointer", why=why),
        )
    return replace(
        snapshot, digests=digests, external=external, lfs_object_ids=object_ids, differences=differences
    )
