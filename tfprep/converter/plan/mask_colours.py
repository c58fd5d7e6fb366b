"""The legend of masks whose classes are colours."""

from collections.abc import Collection, Sequence

from tfprep.converter.plan.mask_summary import LegendChoice, form_to_fill, where_to_give
from tfprep.diagnostics import warn
from tfprep.diagnostics.convert import LegendRemark
from tfprep.errors import DataError, some_of
from tfprep.images.mask_files import MaskLegend, MaskReading, colour_of, colour_value
from tfprep.schema.annotations.masks import IGNORE, ignore_as_none
from tfprep.schema.labels import BACKGROUND, is_background
from tfprep.sources.model import MaskNames

_BLACK = 0


def _voc_colour(number: int) -> int:
    """Return an id's colour in Pascal VOC's palette, which spreads the id's bits over the channels."""
    channels = [0, 0, 0]
    for bit in range(8):
        if number >> bit & 1:
            channels[bit % 3] |= 0x80 >> (bit // 3)
    return colour_value(*channels)


_VOC_IDS = {_voc_colour(number): number for number in range(256)}
VOC_VOID = _voc_colour(IGNORE)


def label_map_legend(shown: Collection[int], names: MaskNames) -> LegendChoice:
    """Follow a label map. If it has no line for black or the background, black is the background."""
    ids = ignore_as_none({colour_value(*colour): number for colour, number in names.colours.items()})
    listed = names.names
    if _BLACK in shown and _BLACK not in ids and not any(map(is_background, listed)):
        if 0 in ids.values():
            ids = {colour: None if number is None else number + 1 for colour, number in ids.items()}
            listed = (BACKGROUND, *listed)
        ids[_BLACK] = 0
        warn(LegendRemark.BACKGROUND_ADDED, origin=names.origin, name=listed[1])
    return LegendChoice(MaskLegend(MaskReading.SHOWN, {VOC_VOID: None} | ids), listed)


def colour_legend(shown: Collection[int], names: MaskNames) -> LegendChoice:
    """Number colours that no label map explains. Raises `DataError` if there are names to pair them with."""
    colours = sorted(shown, key=colour_of)
    codes = ["#{:02x}{:02x}{:02x}".format(*colour_of(colour)) for colour in colours]
    listed: Sequence[str] = names.names
    if set(codes) <= set(listed):
        ids = {colour: listed.index(code) for colour, code in zip(colours, codes, strict=True)}
    elif _are_voc_colours(colours, listed):
        ids = {colour: _VOC_IDS[colour] for colour in colours}
        warn(LegendRemark.VOC_COLOURS)
    elif not listed:
        ids = {colour: number for number, colour in enumerate(colours)}
        listed = codes
        warn(LegendRemark.CLASSES_NAMED_BY_COLOUR)
    elif len(colours) == 2 and colours[0] == _BLACK and _name_one_object(listed):
        ids = {_BLACK: 1, colours[1]: 0} if is_background(listed[-1]) else {_BLACK: 0, colours[1]: 1}
    else:
        raise _unpaired(colours, names)
    return LegendChoice(MaskLegend(MaskReading.SHOWN, ignore_as_none(ids)), listed)


def _are_voc_colours(colours: Collection[int], names: Sequence[str]) -> bool:
    """Return whether all are VOC's colours, and either its border is among them or each id has a name."""
    if not all(colour in _VOC_IDS for colour in colours):
        return False
    if VOC_VOID in colours:
        return True
    lacks_background = bool(names) and not any(map(is_background, names))
    highest = max(_VOC_IDS[colour] for colour in colours)
    return highest < len(names) + lacks_background


def _name_one_object(names: Sequence[str]) -> bool:
    return len(names) <= 2 and sum(not is_background(name) for name in names) == 1


def _unpaired(colours: Sequence[int], names: MaskNames) -> DataError:
    form = form_to_fill(["NAME:{},{},{}".format(*colour_of(colour)) for colour in colours])
    return DataError(
        f"{names.origin} names classes ({some_of(names.names)}), and nothing says which colour of the masks "
        f"each has. Fill in this label map, and {where_to_give(names)}:\n{form}"
    )
