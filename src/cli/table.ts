// Lays rows out in columns that fit a width.
import { displayWidth } from "effect/cli/CliOutput"
import { printable } from "../internal/telemetry/printable.ts"

export interface Column {
  readonly title: string
  /** A `number` is aligned right. `prose` is cut first, and a `name`, which people copy, only when that is not enough. */
  readonly kind: "name" | "number" | "prose"
}

const GAP = "  "
const MAX_CELL = 300
const MIN_PROSE = 9

const graphemes = new Intl.Segmenter()

const isAscii = (text: string): boolean => /^[ -~]*$/.test(text)

const widthOf = (text: string): number => (isAscii(text) ? text.length : displayWidth(text))

const cut = (text: string, width: number): string => {
  if (widthOf(text) <= width) return text
  let [kept, used] = ["", 1]
  for (const { segment } of graphemes.segment(text)) {
    used += widthOf(segment)
    if (used > width) break
    kept += segment
  }
  return `${kept}…`
}

export const table = (
  columns: ReadonlyArray<Column>,
  rows: ReadonlyArray<ReadonlyArray<string>>,
  width: number
): Array<string> => {
  const cells = [columns.map(({ title }) => title), ...rows.map((row) => row.map((cell) => printable(cell, MAX_CELL)))]
  const sized = columns.map(({ kind }, index) => ({
    kind,
    size: cells.reduce((most, row) => Math.max(most, widthOf(row[index] ?? "")), 0)
  }))

  let excess = sized.reduce((sum, { size }) => sum + size + GAP.length, -GAP.length) - width
  const narrow = (kinds: ReadonlyArray<Column["kind"]>, least: number): void => {
    for (; excess > 0; excess--) {
      const [widest] = sized.filter(({ kind }) => kinds.includes(kind)).toSorted((a, b) => b.size - a.size)
      if (widest === undefined || widest.size <= least) return
      widest.size--
    }
  }
  narrow(["prose"], MIN_PROSE)
  narrow(["prose", "name"], MIN_PROSE)
  narrow(["prose", "name", "number"], 1)

  return cells.map((row) =>
    sized
      .map(({ kind, size }, index) => {
        const text = cut(row[index] ?? "", size)
        const padding = " ".repeat(Math.max(0, size - widthOf(text)))
        return kind === "number" ? padding + text : text + padding
      })
      .join(GAP)
      .trimEnd()
  )
}
