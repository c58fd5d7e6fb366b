"""The warnings about stored records, which any command that reads them may give."""

from tfprep.diagnostics import Code


class DatasetWarning(Code):
    SHARDS_MISSING = "{root} lacks {count}: {names}."
    SPLIT_WITHOUT_SHARDS = "{root} describes a split {split!r}, but holds none of its shards."
    DATASET_CLASSES_DIFFER = (
        "The datasets have different classes, so their labels do not mean the same: {found}."
    )
    DATASET_RECIPES_DIFFER = (
        "The recipes differ: {found}. No one preprocessing matches them all. "
        "Convert their images again with the same flags."
    )
    DATASET_SCHEMAS_DIFFER = "The schemas differ: {found}."


class RoleWarning(Code):
    """What was passed over in finding the roles of other people's features."""

    STORED_BOXES_UNKNOWN = (
        "Nothing tells where the numbers in {names} lie on the image, so they are read as plain numbers. "
        "`tfprep convert --schema detection` makes boxes of one list that has four numbers for each."
    )
    MASK_IS_A_PICTURE = "Feature {name!r} holds colours or JPEGs, not class ids, so it is read as bytes."
    PIXELS_UNKNOWN = (
        "Feature {name!r} is no image file, and nothing settles the type and shape of its {size:,} bytes, so "
        "it stays bytes. State them to convert or batch-preview, as in --feature {spec}."
    )
    PIXELS_READ_FLAT = "The {type} images in {name!r} differ in size, so each is read flat, as {spec}."
