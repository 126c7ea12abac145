"""Rewrites the images of a bundle side by side, and then seals and signs it from the inside out."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache, partial

from ..image import policy
from ..image.model import Image
from ..image.policy import Target, Version
from ..image.signing import directory_hashes, has_constraints, is_signed
from ..macho import fat
from ..macho.signature import Slot
from ..passes import Convert, Job, Sign, SliceResult
from ..passes.convert.info_plists import plists_around
from ..passes.pipeline import Moved, is_rewrite, is_supported, rewrite_file
from ..passes.sign.contents import needs_sha1
from ..results import ImageResult
from ..support import MalformedError, RewriteError, SelfCheckError, located, progress, shown
from .contents import Bundle, Code, Contents
from .minimum_os import is_assured_of_chains, is_same_system, update_info_plist
from .neighbours import in_bundle
from .seal import make_seal, stray_file_warnings
from .tree import Name, Tree


@dataclass
class Outcome:
    images: list[ImageResult] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    moved: list[Moved] = field(default_factory=list)
    needs_identity: list[Code] = field(default_factory=list)
    """What must be signed again before a device or Gatekeeper accepts it, inside out."""


def rewrite_tree(
    tree: Tree,
    contents: Contents,
    jobs: Mapping[Code, Job],
    sign: bool,
    before_sealing: Callable[[list[Moved]], None] | None = None,
) -> Outcome:
    """`before_sealing` is called once every image is rewritten. The seals cover what it edits in the tree."""
    if any(map(is_rewrite, jobs.values())):
        # A config may give passes to one image only. That does not ask for the others to be signed.
        jobs = {code: job.changing(Sign, follows_rewrite=True) for code, job in jobs.items()}
    return _Rewriter(tree, contents).run(jobs, sign, before_sealing)


class _Rewriter:
    def __init__(self, tree: Tree, contents: Contents) -> None:
        self.tree, self.contents = tree, contents
        self.slices: dict[Code, list[SliceResult]] = {}
        self.warnings: dict[Code, list[str]] = {code: [] for code in contents.inside_out}
        self.moved: dict[Code, list[Moved]] = {}
        self.old_minimum: dict[Code, Target] = {}
        self.refusals: dict[Code, RewriteError] = {}
        self.sealed: list[Bundle] = []
        self.main_target = self._target(contents.mains[0])

    def run(
        self, jobs: Mapping[Code, Job], sign: bool, before_sealing: Callable[[list[Moved]], None] | None
    ) -> Outcome:
        tree, everything = self.tree, self.contents.inside_out
        jobs = self._with_surroundings(jobs)
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            # Results are taken in order, so the same failure is reported on every run.
            for done, _ in enumerate(pool.map(self._rewrite_or_leave, jobs, jobs.values()), 1):
                progress.report("Rewriting images", done, len(jobs))
        if self.refusals and not any(jobs[code].edits_code for code in self.slices.keys() - self.refusals.keys()):
            raise next(self.refusals[code] for code in reversed(everything) if code in self.refusals)
        if not self.slices:
            raise RewriteError("no image in it has the slices that --arch names. Leave --arch out.")
        moved = [each for code in everything for each in self.moved.get(code, ())]
        if before_sealing:
            before_sealing(moved)
        for done, code in enumerate(everything):
            progress.report(f"Sealing {shown(code.path.name)}", done, len(everything))
            if code.bundle and (self._has_edits(code.bundle) or any(map(self._is_touched, code.inside_out()))):
                note = update_info_plist(tree, code, code.bundle, self.old_minimum, self._target)
                if sign:
                    self._seal(code, code.bundle)
                if note and code in self.slices:
                    self.slices[code][0]["notes"].append(note)

        warnings = [warning for code in everything for warning in dict.fromkeys(self.warnings[code])]
        strays = stray_file_warnings(tree, self.sealed)
        outcome = Outcome(warnings=[*warnings, *strays, *self._stale_seals()], moved=moved)
        outcome.images = [
            {"path": str(code.binary), "changed": code.binary in tree.edits, "slices": self.slices[code]}
            for code in everything
            if code in self.slices
        ]
        target = self.main_target
        is_for_device = target and not target.is_simulator and target.platform not in (policy.MACOS, policy.CATALYST)
        lost_certificate = any("certificate's signature" in warning for warning in warnings)
        if (is_for_device or not sign or lost_certificate) and any(map(self._is_touched, everything)):
            # Code that this run left alone may be unsigned, or ad hoc from an earlier run.
            outcome.needs_identity = everything
            for code in everything:
                code.has_constraints = has_constraints(memoryview(tree.read(code.binary)))
        return outcome

    def _with_surroundings(self, jobs: Mapping[Code, Job]) -> Mapping[Code, Job]:
        """Tells each conversion what minimum OS holds around its image, before any image changes."""
        if not any(job.get(Convert) for job in jobs.values()):
            return jobs
        told, plists, target_of = dict(jobs), plists_around(self.tree.path), cache(self._target)
        for outer in self.contents.outermost:
            inside = list(outer.inside_out())
            for code in inside:
                if code not in jobs:
                    continue
                is_assured = False
                if target := target_of(code):
                    hosts = [host for host in inside if host is not code and code in host.inside_out()]
                    is_native = (top := target_of(outer)) and is_same_system(top, target)
                    around = [each for host in hosts if (each := target_of(host))]
                    is_assured = is_assured_of_chains(target, around, outer.bundle if is_native else None)
                told[code] = jobs[code].changing(Convert, plists=plists, is_min_os_assured=is_assured)
        return told

    def _is_touched(self, code: Code) -> bool:
        return code.binary in self.tree.edits or any("sign" in piece for piece in self.slices.get(code, ()))

    def _has_edits(self, bundle: Bundle) -> bool:
        return any(name.is_relative_to(bundle.root) for name in self.tree.edits)

    def _stale_seals(self) -> list[str]:
        """Some sealed folders have no Mach-O executable to sign: an .xcframework, or an app that a script starts."""
        tree, known = self.tree, {code.bundle.root for code in self.contents.inside_out if code.bundle}
        warnings = []
        for folder in sorted({parent for name in tree.edits for parent in name.parents} - known):
            if tree.is_folder(folder / "_CodeSignature"):
                name = shown(str(Name(tree.path.resolve().name) / folder))
                if name.endswith(".xcframework"):
                    advice = "Xcode rejects that: sign it again, or rewrite the copy that is embedded in the app."
                else:
                    advice = "Sign it again with codesign."
                warnings.append(f"{name} was signed, has changed, and has no Mach-O executable to sign. {advice}")
        return warnings

    def _rewrite_or_leave(self, code: Code, job: Job) -> None:
        """One vendor's framework should not cost the whole app its rewrite. Damage and a failed self-check still do."""
        if not (job.is_optional and job.edits_code):
            return self._rewrite(code, job)
        reordered: list[tuple[object, ...]] = []
        try:
            self._rewrite(code, replace(job, on_reorder=lambda *facts: reordered.append(facts)))
        except (MalformedError, SelfCheckError):
            raise
        except RewriteError as error:
            editing = [type(each) for each in job.passes if each.edits_code]
            if is_rewrite(rest := job.without(*editing)):
                self._rewrite(code, rest)
            self.refusals[code] = error
            self.warnings[code].append(f"did not {editing[0].name} {error}")
            return
        if job.on_reorder:
            for facts in reordered:
                job.on_reorder(*facts)

    def _rewrite(self, code: Code, job: Job) -> None:
        file = memoryview(self.tree.read(code.binary))
        neighbours = partial(in_bundle, self.tree, self.contents, code)
        job = replace(job, name=shown(str(code.binary)), find_neighbours=neighbours)
        with located(job.name):
            archs = tuple(piece.arch for piece in fat.read_slices(file) if piece.arch in job.archs)
        if job.archs and not archs:
            return
        before = self._target(code) if job.get(Convert) else None
        job = replace(self._named_for(code, self._with_minimum(job, before)), archs=archs)
        rewritten = rewrite_file(file, job)
        self.tree.edit(code.binary, b"".join(rewritten.pieces))
        self.slices[code], self.moved[code] = rewritten.slices, rewritten.moved
        self.warnings[code] += rewritten.warnings
        if before and (after := self._target(code)) and after.minimum != before.minimum:
            self.old_minimum[code] = before

    def _with_minimum(self, job: Job, target: Target | None) -> Job:
        """A version belongs to the main executable's platform. Converting to chains never lowers an image."""
        convert = job.get(Convert)
        if not convert or not isinstance(convert.min_os, Version) or not target or not self.main_target:
            return job.changing(Convert, may_raise_min_os=False)
        if target.platform != self.main_target.platform or (
            convert.to == "chained" and target.minimum > convert.min_os
        ):
            return job.changing(Convert, min_os=None, may_raise_min_os=True)
        return job

    def _named_for(self, code: Code, job: Job) -> Job:
        identifier = code.bundle.info.get("CFBundleIdentifier") if code.bundle else None
        identifier = identifier if isinstance(identifier, str) else None
        return job.changing(Sign, file_name=code.binary.name, bundle_identifier=identifier)

    def _seal(self, code: Code, bundle: Bundle) -> None:
        tree = self.tree
        if not (images := self._images(code)):
            if self._has_edits(bundle):
                self.warnings[code].append(f"{shown(str(code.binary))}: it has no 64-bit slice, so its seal is stale.")
            return
        # A macOS seal names nested code by its signature, so that code needs one.
        for inner in [] if bundle.is_flat else code.nested:
            is_unsealed = inner.bundle and not tree.is_file(inner.bundle.seal)
            if is_unsealed or not is_signed(memoryview(tree.read(inner.binary))):
                if inner.bundle:
                    self._seal(inner, inner.bundle)
                else:
                    self._rewrite(inner, Job("", (Sign(""),)))
        with located(shown(str(bundle.seal))):
            tree.edit(bundle.seal, make_seal(tree, code, bundle, needs_sha1(images)))
        self.sealed.append(bundle)
        files: dict[int, bytes] = {
            Slot.INFO_PLIST: tree.read(bundle.info_plist),
            Slot.RESOURCES: tree.read(bundle.seal),
        }
        job = self._named_for(code, Job(shown(str(code.binary)), (Sign("", bundle_files=files),)))
        signed = rewrite_file(memoryview(tree.read(code.binary)), job)
        tree.edit(code.binary, b"".join(signed.pieces))
        self.warnings[code] += signed.warnings
        if tree.edits.keys() & {bundle.seal, bundle.info_plist}:
            for piece in fat.read_slices(memoryview(tree.read(code.binary))):
                if not is_supported(piece) and directory_hashes(piece.data):
                    self.warnings[code].append(f"{job.name} ({piece.arch}): its signature covers the old seal. "
                                               "Sign the bundle with codesign, or remove the slice.")  # fmt: skip
        for earlier, later in zip(self.slices.setdefault(code, signed.slices), signed.slices):
            if "sign" in later:
                earlier["sign"] = later["sign"]

    def _images(self, code: Code) -> list[Image]:
        with located(shown(str(code.binary))):
            slices = fat.read_slices(memoryview(self.tree.read(code.binary)))
            return [Image(piece.data) for piece in slices if is_supported(piece)]

    def _target(self, code: Code) -> Target | None:
        """The oldest system that any slice runs on."""
        targets = [target for image in self._images(code) for target in policy.targets(image)[:1]]
        return min(targets, key=lambda target: target.minimum, default=None)
