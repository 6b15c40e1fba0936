"""MONAI Label's real server, driven by its own client with the requests of the Slicer plug-in."""

import contextlib
import hashlib
import json
import re
import shutil
import subprocess
import sys
import time
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import psutil
import pytest
import requests
import SimpleITK
from monailabel.client.client import MONAILabelClient, MONAILabelClientException

import brainbundles
from brainbundles import BundleError
from brainbundles.exams.phantoms import make_phantom
from brainbundles.exams.task import GLIOMA, SEQUENCES
from brainbundles.label.uploads import uploaded_exam
from tests.dicom import save_study
from tests.label.plugin import Slicer
from tests.support import AXIS_ORDERS, run, save, save_exam, table, voxels

AS_SLICER = {"result_extension": ".nrrd", "result_dtype": "uint8", "sequence": "from the volume's name"}


def contents(folder):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*") if path.is_file()}


@contextlib.contextmanager
def serving(studies, *words):
    with (log := studies.with_name("log")).open("w") as file:
        command = [sys.executable, "-m", "brainbundles", "label", studies, "--port", "0", *words]
        process = subprocess.Popen(command, stdout=file, stderr=file)
    try:
        while not (found := re.search(r"http://127.0.0.1:\d+", log.read_text())):
            assert process.poll() is None, log.read_text()
            time.sleep(0.2)
        yield SimpleNamespace(url=found[0], process=process, client=lambda: MONAILabelClient(found[0], studies.parent))
    finally:
        process.terminate()
        process.wait(60)


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    """Exams that are not in RAS order. One is faint, one is sheared, one is DICOM, and one is broken."""
    folder = tmp_path_factory.mktemp("label") / "studies"
    for seed, name in enumerate(("a", "site 2/b", "faint", "dicom")):
        images, labels, grid = make_phantom(20 + seed, spacing=4)
        if name == "faint":
            images = np.where(labels > 0, (images + 2 * images[:, ::-1]) // 3, images).astype(np.int16)
        tilt = np.eye(4)
        tilt[1, 2] = 0.2 if name == "site 2/b" else 0
        volumes = [nib.Nifti1Image(image, grid.affine @ tilt).as_reoriented(AXIS_ORDERS[29]) for image in images]
        write = save_study if name == "dicom" else save_exam
        write(folder / name, [np.asarray(volume.dataobj) for volume in volumes], volumes[0].affine)
    (folder / "broken").mkdir()
    (folder / "broken/x_t1.nii.gz").write_bytes(b"")
    return folder


@pytest.fixture(scope="module")
def server(studies, trained):
    before = contents(studies)
    with serving(studies, "--bundle", trained.bundle) as served:
        yield served
    assert contents(studies) == before


def read(path):
    return SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path)).T


def refusal(call, *arguments, **options):
    with pytest.raises(MONAILabelClientException) as caught:
        call(*arguments, **options)
    return caught.value.msg


def segments(*names):
    return {"label_info": [{"name": name, "idx": number} for number, name in enumerate(names, start=1)]}


def test_an_earlier_download_of_the_same_name_is_not_opened(server, tmp_path):
    (tmp_path / "a.nii.gz").write_bytes(b"another server's case")
    slicer = Slicer(server.url, tmp_path, "first user")
    slicer.next_sample("in_order")
    assert slicer.sample["id"] == "a" and slicer.run()["wt_ml"] > 0


def test_the_whole_loop(server, studies, trained, tmp_path):
    info = server.client().info()
    model, strategy = next(iter(info["models"])), next(iter(info["strategies"]))
    assert info["labels"][:3] == list(info["models"][model]["labels"]) == ["necrosis", "oedema", "enhancing"]
    assert "nothing to train on" in refusal(server.client().train_start, model, {})
    samples = [server.client().next_sample(strategy, {}) for _ in range(4)]
    weights = [sample["weight"] for sample in samples]
    assert samples[0]["id"] == "faint" and weights == sorted(set(weights), reverse=True)

    rows = {row["case"]: row for row in brainbundles.predict(studies, trained.bundle, "out")}
    for sample in samples:
        case, expected = sample["id"], voxels(f"out/{rows[sample['id']]['mask']}")
        (shown := tmp_path / sample["name"]).write_bytes(
            requests.get(f"{server.url}/datastore/image", {"image": case}).content
        )
        mask, params = server.client().infer(model, case, dict(AS_SLICER))
        image, label = SimpleITK.ReadImage(shown), SimpleITK.ReadImage(mask)
        assert label.IsSameImageGeometryAs(image) and label.GetPixelID() == SimpleITK.sitkUInt8
        assert np.array_equal(read(mask), expected) and params["wt_ml"] == rows[case]["wt_ml"]
        assert params["sequences"] == ["t1", "t1c", "t2", "flair"] and np.array_equal(read(sample["path"]), read(shown))

        SimpleITK.WriteImage(label, "first.nii.gz")
        server.client().save_label(case, "first.nii.gz", params=segments(*info["labels"]))
        corrected = SimpleITK.ChangeLabel(label, {1: 3, 3: 1})  # the user has put the segments in another order
        SimpleITK.WriteImage(corrected[1:, 2:, :-1], "second.nii.gz")
        server.client().save_label(case, "second.nii.gz", params=segments("enhancing", "oedema", "necrosis"))
        assert all(
            np.array_equal(voxels(server.client().download_label(case, tag)), expected) for tag in ("1", "final")
        )
    assert set(server.client().datastore()["objects"]["a"]["labels"]) == {"1", "2", "final"}
    sheared = nib.load(server.client().download_label("site 2/b", "final")).affine
    np.testing.assert_allclose(sheared, nib.load(studies / "site 2/b/b-t1c.nii.gz").affine, atol=1e-4)
    assert server.client().next_sample(strategy, {}) == {} and server.client().info()["datastore"]["completed"] == 4

    server.client().train_start(model, info["trainers"][model]["config"] | {"max_epochs": 2, "steps_per_epoch": 5})
    for _ in range(300):
        if (status := server.client().train_status())["status"] not in ("SUBMITTED", "RUNNING"):
            break
        time.sleep(0.5)
    assert status["status"] == "DONE", status
    info = server.client().info()
    assert next(iter(info["models"])) == "tuned_001"
    assert {"epoch": 2, "total_epochs": 2}.items() <= info["train_stats"][model].items()
    tuned = studies.with_name("studies-labelling") / "runs/tuned_001"
    assert len(table(tuned / "split.csv")) == 4
    (row,) = brainbundles.predict(studies / "a", tuned, "again")
    assert np.array_equal(
        read(server.client().infer("tuned_001", "a", dict(AS_SLICER))[0]), voxels(f"again/{row['mask']}")
    )


def test_one_volume_is_segmented_as_far_as_its_sequence_allows(server, studies):
    client, flair = server.client, shutil.copy(studies / "a/a-t2f.nii.gz", "tmp123.nii.gz")
    (row,) = brainbundles.predict(studies / "a/a-t2f.nii.gz", "sasnet", "out", allow_missing=True)
    session = client().create_session(flair)["session_id"]
    assert "gives no sequence" in refusal(client().infer, "sasnet", "Volume 1", dict(AS_SLICER), session_id=session)
    for name, options in [("AX FLAIR", {}), ("Volume 1", {"sequence": "flair"})]:
        for way in ({"session_id": session}, {"file": flair}):
            mask, params = client().infer("sasnet", name, AS_SLICER | options, **way)
            assert np.array_equal(read(mask), voxels(f"out/{row['mask']}")) and params["label_names"] == {
                "whole tumour": 1
            }
    client().upload_image(flair, "AX FLAIR")
    client().save_label("AX FLAIR", f"out/{row['mask']}", params=segments("whole tumour"))
    assert np.array_equal(voxels(client().download_label("AX FLAIR", "final")), voxels(f"out/{row['mask']}"))
    assert "already a case" in refusal(client().upload_image, flair, "a")


@pytest.mark.parametrize(("name", "renamed"), [("3: AX T1 W/ GAD", None), ("AX T2", "other T2"), ("a", "a FLAIR")])
def test_two_patients_volumes_of_one_name_each_get_their_own(server, trained, tmp_path, name, renamed):
    slicer, cases, tumours = Slicer(server.url, tmp_path), [], []
    for seed in (0, 1):
        images, labels, grid = make_phantom(seed, spacing=4)
        sequence = {"3: AX T1 W/ GAD": "t1c", "AX T2": "t2", "a": "flair"}[name]
        slicer.load(save(tmp_path / "scan.nii", images[SEQUENCES.index(sequence)], grid.affine), name)
        if renamed and (seed or name == "a"):
            slicer.name = renamed
        slicer.model = "run"
        answer = slicer.run()
        (row,) = brainbundles.predict(
            shutil.copy("scan.nii", f"{sequence}.nii"), trained.bundle, f"out{seed}", allow_missing=True
        )
        case, label = slicer.submit()
        assert answer["sequences"] == [sequence] and np.array_equal(label > 0, voxels(f"out{seed}/{row['mask']}") > 0)
        slicer.segments = {"background": None, "oedema": labels.T > 0}
        assert slicer.submit()[0] == case
        cases.append(case)
        tumours.append(labels > 0)
    assert len({*cases, "a"}) == 3
    for case, tumour in zip(cases, tumours, strict=True):
        assert np.array_equal(voxels(server.client().download_label(case, "final")), 2 * tumour)


def test_a_doubt_shows_as_a_segment_and_a_nameless_volume_needs_only_the_option(server, tmp_path):
    slicer = Slicer(server.url, tmp_path, "another user")
    slicer.load(save(tmp_path / "small.nii", make_phantom(0, spacing=4)[0][3], np.diag([2, 2, 2, 1])), "Volume")
    assert "set the model's 'sequence'" in refusal(slicer.run)
    assert slicer.run(sequence="flair")["status"] == "unfamiliar"
    (doubt,) = (name for name in slicer.segments if name.startswith("UNFAMILIAR: "))
    assert "spacing" in doubt and not slicer.segments[doubt].any()
    assert slicer.submit()[0] == "Volume" and slicer.run()["sequences"] == ["flair"]


def test_a_classifier_answers_with_its_scores(server, slice_phantoms):
    picture = slice_phantoms / "glioma/phantom_000.png"
    mask, params = server.client().infer("saetcn", "", {}, file=str(picture))
    (row,) = brainbundles.predict(picture, "saetcn")
    assert mask is None
    params = json.loads(params) if isinstance(params, bytes) else params
    assert {each["label"]: each["score"] for each in params["prediction"]} == pytest.approx(
        {name[2:]: value for name, value in row.items() if name.startswith("p_")}, abs=0.01
    )
    assert params["status"] == row["status"] and "reads a 2D picture" in refusal(
        server.client().infer, "saetcn", "a", {}
    )


def test_no_file_outside_the_studies_is_reached(server, studies, tmp_path):
    secret = shutil.copy(studies / "a/a-t2f.nii.gz", studies.parent / "secret_flair.nii.gz")
    for name in (str(secret), "../secret_flair.nii.gz", "../secret_flair"):
        assert "no case" in refusal(server.client().infer, "sasnet", name, {})
        assert "no case" in refusal(server.client().infer, "sasnet", "a", {"image": name})
        assert "no case" in refusal(server.client().download_label, name, "final")
        assert "no case" in refusal(server.client().save_label, name, str(secret))
        assert "cannot name a case" in refusal(server.client().upload_image, str(secret), name)
        assert requests.get(f"{server.url}/datastore/image", {"image": name}).status_code == 400
    (tmp_path / "meta.info").write_text(json.dumps({"image": str(secret)}))
    assert "no case" in refusal(server.client().infer, "sasnet", "x", {}, session_id=str(tmp_path))
    nrrd = f"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 2 2 2\nencoding: raw\ndata file: {secret}\n\n"
    mha = f"NDims = 3\nDimSize = 2 2 2\nElementType = MET_UCHAR\nElementDataFile = {secret}\nElementDataFile = LOCAL\n"
    beside = {"t1.nhdr": nrrd.replace(str(secret), "t2.raw"), "t1.mhd": mha.replace(str(secret), "t2.raw")}
    for name, header in {"t1.nrrd": nrrd, "t1.mha": mha, **beside}.items():
        (tmp_path / name).write_text(header)
        assert "lie in another file" in refusal(server.client().upload_image, name, "pointer")
    with pytest.raises(BundleError, match="lie in another file"):  # a session's several files
        uploaded_exam(tmp_path, GLIOMA, None)
    assert requests.delete(f"{server.url}/datastore/image", params={"id": "a"}).status_code == 400
    assert all(requests.get(f"{server.url}/{part}").status_code == 404 for part in ("model/sasnet", "logs/", "proxy/x"))


def test_it_is_for_this_machine_alone(server):
    sockets = psutil.Process(server.process.pid).net_connections()
    assert {each.laddr.ip for each in sockets} | {each.raddr.ip for each in sockets if each.raddr} == {"127.0.0.1"}
    for headers in ({"Origin": "http://elsewhere.test"}, {"Host": "elsewhere.test"}):
        for method in ("GET", "OPTIONS", "POST"):
            response = requests.request(method, f"{server.url}/info/", headers=headers)
            assert response.status_code == 403 and "access-control-allow-origin" not in response.headers


def test_a_failure_gives_its_cause_and_the_server_stays_up(server, studies):
    client, image = server.client, nib.load(studies / "a/a-t1c.nii.gz")
    assert "x_t1.nii.gz: truncated" in refusal(client().infer, "sasnet", "broken", {})
    assert "Did you mean 'sasnet'" in refusal(client().infer, "sasnt", "a", {})
    assert "JSONDecodeError" in requests.post(f"{server.url}/infer/sasnet?image=a", {"params": "{"}).text
    ones = np.ones(image.shape, np.uint8)
    assert "'Segment_1' is none of" in refusal(
        client().save_label, "a", str(save(studies.parent / "l.nii", ones, image.affine)), params=segments("Segment_1")
    )
    assert "does not lie on its image" in refusal(
        client().save_label, "a", str(save(studies.parent / "l.nii", ones, np.eye(4)))
    )
    assert client().info()["name"] == "brainbundles"


def test_it_refuses_to_start_with_the_reason(studies, server, monkeypatch):
    assert "inside the studies" in run("label", studies, "--output_dir", studies / "labels").stderr
    assert "cannot be used" in run("label", studies, "--port", server.url.rpartition(":")[2]).stderr
    monkeypatch.setattr("brainbundles.core.imports.find_spec", lambda name: None)
    with pytest.raises(brainbundles.BundleError, match=r"scripts/install\.sh label"):
        brainbundles.api.label(studies)
