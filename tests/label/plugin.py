"""The calls that Slicer's MONAI Label plug-in makes for each button, and what it keeps between them."""

import hashlib
from pathlib import Path

import requests
import SimpleITK
from monailabel.client.client import MONAILabelClient


class Slicer:
    """`segments` holds each segment's voxels, or None while it is empty, in the order of Slicer's list."""

    def __init__(self, url, folder, user="user-xyz"):
        self.url, self.folder, self.downloads = url, Path(folder), {}
        self.client = MONAILabelClient(url, str(folder), user)
        self.info = self.client.info()
        self.model = next(name for name, model in self.info["models"].items() if model["type"] == "segmentation")

    def _open(self, path, name, sample):
        self.volume, self.name, self.sample = SimpleITK.ReadImage(path), name, sample
        self.segments = dict.fromkeys(self.info["labels"])

    def load(self, path, name):
        """Load a volume by hand. The sample keeps this name, even if the volume's `name` is changed later."""
        self._open(path, name, {"id": name, "session": True})

    def next_sample(self, strategy):
        """As from another machine, where a download of the same name is reused unless its checksum differs."""
        sample = self.client.next_sample(strategy, {})
        path = self.folder / sample["name"]

        def stale():
            return sample.get("checksum") not in (None, f"SHA256:{hashlib.sha256(path.read_bytes()).hexdigest()}")

        if not path.exists() or stale():
            path.write_bytes(requests.get(f"{self.url}/datastore/image", {"image": sample["id"]}).content)
        assert not stale()
        self._open(path, sample["name"], sample)

    def _upload(self):
        if self.sample.get("session"):
            SimpleITK.WriteImage(self.volume, path := self.folder / "tmpvolume.nii.gz")
            self.client.upload_image(str(path), self.name)
            self.sample["session"] = False

    def run(self, **options):
        self._upload()
        defaults = {name: choices[0] for name, choices in self.info["models"][self.model]["config"].items()}
        params = defaults | options | {"result_extension": ".nrrd", "result_dtype": "uint8"}
        path, answer = self.client.infer(self.model, self.sample["id"], params)
        result = SimpleITK.ReadImage(path)
        assert result.IsSameImageGeometryAs(self.volume, 1e-3, 1e-3)
        for value, name in enumerate(sorted(answer["label_names"], key=answer["label_names"].get), start=1):
            self.segments[name] = SimpleITK.GetArrayFromImage(result) == value
        return answer

    def submit(self):
        """Return the case that the label was saved for, and the label's voxels in NIfTI's order."""
        self._upload()
        saved = [(place, name) for place, name in enumerate(self.segments, start=1) if name != "background"]
        values = SimpleITK.GetArrayFromImage(self.volume).astype("uint8") * 0
        for value, (_, name) in enumerate(saved, start=1):
            if self.segments[name] is not None:
                values[self.segments[name]] = value
        label = SimpleITK.GetImageFromArray(values)
        label.CopyInformation(self.volume)
        SimpleITK.WriteImage(label, path := self.folder / "tmplabel.nii.gz")
        params = {"label_info": [{"name": name, "idx": place} for place, name in saved], "model": self.model}
        result = self.client.save_label(self.sample["id"], str(path), params=params)
        self.info = self.client.info()
        return result["label"], values.T
