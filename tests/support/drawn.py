"""LabelMe and CVAT files in miniature, and a view of the shapes that are read from any detection source."""

import base64
import json

import numpy as np

from tfprep.schema.objects import Objects


def shape(label, kind, *points, **more):
    """A shape of LabelMe, from x, y, x, y and so on."""
    return {"label": label, "points": np.reshape(points, (-1, 2)).tolist(), "shape_type": kind, **more}


def labelme_json(name, *shapes, image=None, size=(20, 30), flags=None):
    return json.dumps(
        {
            "version": "5.5.0",
            "flags": flags or {},
            "shapes": shapes,
            "imagePath": name,
            "imageData": image and base64.b64encode(image).decode(),
            "imageHeight": size[0],
            "imageWidth": size[1],
        }
    )


def cvat_image(name, *shapes, subset=None):
    subset = f' subset="{subset}"' if subset else ""
    return f'<image name="{name}"{subset} width="30" height="20">{"".join(shapes)}</image>'


def cvat_box(label, xtl=1, ytl=2, xbr=4, ybr=6, more=""):
    return f'<box label="{label}" xtl="{xtl}" ytl="{ytl}" xbr="{xbr}" ybr="{ybr}" {more}/>'


def cvat_xml(*images, labels=""):
    meta = f"<meta><task><labels>{labels}</labels></task></meta>"
    return f"<annotations><version>1.1</version>{meta}{''.join(images)}</annotations>"


def objects_of(source):
    return Objects.concatenate(source.all_objects())


def labelled_corners(objects, decimals):
    """Each object's label, xmin, ymin, xmax and ymax."""
    corners = objects.boxes[:, [1, 0, 3, 2]].round(decimals).tolist()
    return [(label, *own) for label, own in zip(objects.labels, corners, strict=True)]


def corners_of(source):
    return labelled_corners(objects_of(source), 4)


def outlines_of(source):
    objects = objects_of(source)
    return [None] * len(objects) if objects.masks is None else list(objects.masks)


def fields_of(source, *names):
    """For each object, its values of these fields, with None for one that it lacks."""
    objects = objects_of(source)
    columns = [objects.fields.get(name, np.full(len(objects), np.nan)) for name in names]
    return [tuple(None if np.isnan(value) else value for value in row) for row in zip(*columns, strict=True)]


def keypoints_of(source):
    """Each object's rows of y, x and visibility, or None if none is labelled."""
    objects = objects_of(source)
    if objects.keypoints is None:
        return [None] * len(objects)
    return [points.tolist() if points.any() else None for points in objects.keypoints]


LABELME_FILES = {
    "train/a.json": labelme_json("..\\old\\a.jpg", shape("cat", "rectangle", 4, 6, 1, 2)),
    "train/b.json": labelme_json("b.jpg"),
    "val/c.json": labelme_json("c.jpg", *[shape("dog", "polygon", 1, 2, 4, 2, 3, 6)] * 2),
}
CVAT_FILES = {
    "annotations.xml": cvat_xml(
        cvat_image("a.jpg", cvat_box("cat"), subset="Train"),
        cvat_image("b.jpg", subset="Train"),
        cvat_image("a.jpg", cvat_box("dog"), '<polygon label="dog" points="1,2;4,2;3,6"/>', subset="val"),
    )
}
CVAT_IMAGES = ["images/Train/a.jpg", "images/Train/b.jpg", "images/val/a.jpg"]
