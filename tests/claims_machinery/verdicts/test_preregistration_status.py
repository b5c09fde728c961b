"""A verdict is registered only if its lock stood before its evidence."""

import os
import shutil

import pytest
from support import ROOT, TEMPLATES, Project, planted

from layerclaims import open_study
from layerclaims.claims.verdicts.preregistration_status import first_evidence_stamp
from layerclaims.projects.locking import lock

EARLY = "was first computed before this lock"


@pytest.fixture
def fresh(preloaded, offline, pytester):
    """A project with no lock or evidence, whose first claim calls itself registered."""
    project = Project(pytester.path, TEMPLATES.replace("post hoc", "registered", 1))

    def run():
        """Run pytest, and return the status of that claim and the output on one line."""
        done = pytester.runpytest("-p", "no:hypothesispytest", "--claims-record")
        claim = project.results()["studies"]["tiny"]["claims"]["grows"]
        return claim["status"], " ".join(done.stdout.str().split())

    def extract():
        for model in "abc":
            project.add(model, planted(0.5))

    project.run = run
    project.extract = extract
    return project


def test_a_lock_and_then_evidence_is_registered_until_its_criterion_changes(fresh):
    lock(fresh.study, None)
    fresh.extract()
    assert fresh.run()[0] == "registered"
    fresh.edit("above = 0", "above = 0.1")
    assert fresh.run()[0] == "post hoc"
    lock(fresh.study, "Stricter")
    assert fresh.run()[0] == "post hoc"


def test_evidence_and_then_a_lock_is_post_hoc_everywhere_however_it_is_made_again(fresh):
    fresh.extract()
    lock(fresh.study, None)
    for path in fresh.study.fixture_folder.iterdir():
        os.utime(path, (2e9, 2e9))
    status, terminal = fresh.run()
    assert status == "post hoc"
    assert EARLY in terminal
    for name in ("summary.md", "results.html"):
        assert EARLY in (fresh.latest / name).read_text("utf-8")
    shutil.rmtree(fresh.study.fixture_folder)
    fresh.extract()
    assert fresh.run()[0] == "post hoc"


def test_deleting_the_lock_and_locking_again_launders_nothing(fresh):
    lock(fresh.study, None)
    fresh.extract()
    fresh.study.lock_path.unlink()
    fresh.edit("above = 0", "above = -1")
    lock(fresh.study, None)
    fresh.extract()
    status, terminal = fresh.run()
    assert status == "post hoc"
    assert EARLY in terminal


def test_an_amendment_cannot_register_a_claim_whose_evidence_is_in(fresh):
    fresh.edit('"registered"', '"post hoc"')
    lock(fresh.study, None)
    fresh.extract()
    fresh.edit('grows."\nstatus = "post hoc"', 'grows."\nstatus = "registered"')
    lock(fresh.study, "It came out well")
    status, terminal = fresh.run()
    assert status == "post hoc"
    assert "before this claim was registered" in terminal


def test_an_older_fixture_goes_by_its_stored_date():
    study = open_study("durations", ROOT / "tests/released/0.1.0/unaffected")
    provenance = study.selected[0].fixture().provenance
    study_lock = study.lock()
    assert provenance.extracted_at < study_lock.locked_at
    assert study_lock.id not in first_evidence_stamp(study.selected[0]).locks
