// Which faults a run has, and in what order, from its seed.
import { roll } from "./workload.ts"

/** How many of every hundred faults are of each kind. A node takes seconds to start, so those kinds are few. */
const shares = {
  "kill-leader": 3,
  "kill-node": 3,
  "rolling-restart": 3,
  "memory-alarm": 4,
  "link-reset": 19,
  "link-cut-at-publish": 15,
  "link-cut-at-ack": 12,
  "link-stall": 8,
  "link-dead": 5,
  "forced-close": 18,
  "worker-sigkill": 6,
  "worker-sigterm": 4
}

export type FaultKind = keyof typeof shares
export const faultKinds = Object.keys(shares) as ReadonlyArray<FaultKind>

export const hitsCluster = (kind: FaultKind): boolean =>
  kind === "kill-leader" || kind === "kill-node" || kind === "rolling-restart" || kind === "memory-alarm"

export interface Fault {
  readonly kind: FaultKind
  /** From 0 up to 1: who is hit. */
  readonly who: number
  /** From 0 up to 1: for how long, or which of two ways. */
  readonly how: number
}

/** Every kind comes once before any comes twice, and from there on by its share. */
export const schedule = (seed: number, count: number, kinds: ReadonlyArray<FaultKind> = faultKinds): Array<Fault> =>
  kinds
    .flatMap((kind) => Array.from({ length: count }, (_, nth) => ({ kind, rank: nth && (nth + 0.5) / shares[kind] })))
    .toSorted((a, b) => a.rank - b.rank)
    .slice(0, count)
    .map(({ kind }, index) => ({ kind, index, place: roll(seed, index, 5) }))
    .toSorted((a, b) => a.place - b.place)
    .map(({ index, kind }) => ({ kind, who: roll(seed, index, 6), how: roll(seed, index, 7) }))
