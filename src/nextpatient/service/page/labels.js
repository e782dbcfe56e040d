// Finds room for the labels of a chart, so that none hides another.

const GAP = 8;
const ruler = document.createElement("canvas").getContext("2d");
ruler.font = '10.5px system-ui, "Segoe UI", "Liberation Sans", Arial, sans-serif'; // As in page.css.

export const widthOf = (text) => Math.ceil(1.05 * ruler.measureText(text).width);

/**
 * Give each label, which has a `text` and an `x`, a `row` and the `left` of its text. It ends at its x
 * if there is room before that. The latest are placed first, and those that find no row are left out.
 */
export function inRows(labels, mostRows) {
  const rows = Array.from({ length: mostRows }, () => []);
  return labels.toReversed().flatMap((label) => {
    const width = widthOf(label.text);
    const left = Math.max(label.x - width, 0);
    const isClear = (other) => left + width + GAP <= other.left || other.left + other.width + GAP <= left;
    const row = rows.findIndex((taken) => taken.every(isClear));
    rows[row]?.push({ left, width });
    return row < 0 ? [] : [{ ...label, left, row }];
  });
}
