// Slows the publishers while the workers are behind. At a fixed pace, a machine that cannot keep up builds a backlog
// without end, and the wait behind it looks like work that has not resumed.
import { rmSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { now } from "./ledger.ts"

const MAX_LAG_MILLIS = 3000
const LOOK_MILLIS = 250

export interface Brake {
  /** A file that exists while it is on. */
  readonly path: string
  /** For how long it has been on in all. */
  readonly seconds: () => number
  readonly stop: () => void
}

export const startBrake = (directory: string, lag: () => number): Brake => {
  const path = join(directory, "brake")
  let millis = 0
  let onAt: number | undefined
  const timer = setInterval(() => {
    if (onAt !== undefined) millis += now() - onAt
    onAt = lag() > MAX_LAG_MILLIS ? now() : undefined
    if (onAt === undefined) rmSync(path, { force: true })
    else writeFileSync(path, "")
  }, LOOK_MILLIS)
  return { path, seconds: () => Math.ceil(millis / 1000), stop: () => clearInterval(timer) }
}
