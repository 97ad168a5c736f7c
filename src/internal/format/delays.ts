// Which delays get a queue, and what those queues are called. Stored format: a change here strands nothing, but must
// keep `status` able to find the old queues.
import { MAX_TTL_MILLIS } from "./limits.ts"

const SECOND = 1000
const MINUTE = 60 * SECOND
const HOUR = 60 * MINUTE
const DAY = 24 * HOUR

// No unit above the hour: a day is "24h".
const units: ReadonlyArray<readonly [string, number]> = [
  ["h", HOUR],
  ["m", MINUTE],
  ["s", SECOND]
]

/** A delay in the largest unit that divides it, so that equal delays share a queue however they were written. */
export const label = (millis: number): string => {
  const [unit, size] = units.find(([, unitSize]) => millis > 0 && millis % unitSize === 0) ?? ["ms", 1]
  return `${millis / size}${unit}`
}

export const retryQueueName = (queue: string, millis: number): string => `${queue}_retry_${label(millis)}`

export const LONGEST_RETRY_SUFFIX: number = retryQueueName("", MAX_TTL_MILLIS).length

const JITTER_STEPS = 5

/** The fixed delays that stand for one jittered delay. A per-message TTL would not do: only a queue's head expires. */
export const jittered = (millis: number, jitter: number): ReadonlyArray<number> => [
  ...new Set(
    Array.from(
      { length: JITTER_STEPS },
      (_, step) => millis - Math.floor((millis * jitter * step) / (JITTER_STEPS - 1) + 1e-6)
    )
  )
]

const times = (unit: number, steps: ReadonlyArray<number>): Array<number> => steps.map((step) => step * unit)

const SIXTIETHS = [5, 6, 7, 8, 9, 10, 12, 14, 15, 18, 20, 22, 25, 30, 35, 40, 45, 50, 60]
const ONWARD = [70, 80, 90, 100, 120, 140, 150, 180, 210, 240, 270]

/** The delays that one chosen at run time is rounded up to. Each is within a fifth, or half a second, of the last. */
export const grid: ReadonlyArray<number> = [
  ...times(SECOND / 2, [1, 2, 3, 4, 5, 6, 7, 8, 9]),
  ...times(SECOND, [...SIXTIETHS, ...ONWARD]),
  ...times(MINUTE, [...SIXTIETHS, ...ONWARD]),
  ...times(HOUR, [5, 6, 7, 8, 9, 10, 12, 14, 16, 18, 21, 24, 28, 32, 36, 42, 48, 56, 64, 72, 84, 96, 108]),
  ...times(DAY, [5, 6, 7, 8, 9, 10, 12, 14, 16, 18, 21, 25, 30])
]

export const MAX_DELAY_MILLIS: number = 30 * DAY

export const roundUp = (millis: number): number => grid.find((step) => step >= millis) ?? MAX_DELAY_MILLIS
