// What each message of a run is, as a function of the seed and its id. Publishers, workers and the checker all ask here.

/** A number from 0 up to 1 that depends only on its arguments. */
export const roll = (...inputs: ReadonlyArray<number>): number => {
  let hash = 0x9e3779b9
  for (const input of inputs) {
    hash = Math.imul(hash ^ input, 0x85ebca6b)
    hash = Math.imul(hash ^ (hash >>> 13), 0xc2b2ae35)
    hash ^= hash >>> 16
  }
  return (hash >>> 0) / 2 ** 32
}

/** The key of `weights` that a roll falls on. */
export const pick = <K extends string>(weights: Readonly<Partial<Record<K, number>>>, rolled: number): K => {
  const entries = Object.entries(weights) as Array<[K, number]>
  let left = rolled * entries.reduce((sum, [, weight]) => sum + weight, 0)
  for (const [key, weight] of entries) if ((left -= weight) < 0) return key
  throw new RangeError("There is nothing to pick from")
}

const shares = { plain: 36, batched: 22, packed: 24, ordered: 10, guarded: 4, throttled: 4 }

export type QueueName = keyof typeof shares
export const queueNames = Object.keys(shares) as ReadonlyArray<QueueName>

/** How many handlers each worker may run at once. */
export const concurrency: Readonly<Record<QueueName, number>> = {
  plain: 16,
  batched: 3,
  packed: 16,
  ordered: 8,
  guarded: 4,
  throttled: 4
}

export const MAX_RETRIES = 2
export const RETRY_MILLIS = 250
/** For `retryAfter` and for a delayed publish. */
export const CHOSEN_DELAY_MILLIS = 900

const fates = {
  succeeds: 890,
  slow: 10,
  delayed: 15,
  failsOnce: 40,
  asksToWait: 10,
  throwsOnce: 5,
  requeuesOnce: 15,
  alwaysFails: 5,
  permanent: 6,
  malformed: 4
}

export type Fate = keyof typeof fates

// An open breaker spends no retries, so a message that fails until it has spent one could be its probe for ever.
const guardedFates = { succeeds: 970, slow: 10, delayed: 10, permanent: 6, malformed: 4 }

export interface Script {
  readonly queue: QueueName
  readonly fate: Fate
  /** On the ordered queue, messages with one key must not overlap. */
  readonly key: number
  /** How long its handler takes. */
  readonly millis: number
}

export interface Workload {
  readonly seed: number
  readonly queues: ReadonlyArray<QueueName>
}

export const scripts = ({ queues, seed }: Workload): ((id: number) => Script) => {
  const used = Object.fromEntries(queues.map((name) => [name, shares[name]]))
  return (id) => {
    const queue = pick<QueueName>(used, roll(seed, id, 1))
    const fate = pick<Fate>(queue === "guarded" ? guardedFates : fates, roll(seed, id, 2))
    const millis = fate === "slow" ? 150 : Math.floor(roll(seed, id, 4) * 4)
    return { queue, fate, key: Math.floor(roll(seed, id, 3) * 24), millis }
  }
}

export type Result = "succeeded" | "transient" | "retryAfter" | "threw" | "requeue" | "permanent" | "interrupted"

/** What the handler does with an attempt. */
export const resultOf = (fate: Fate, retryCount: number, requeued: boolean): Result => {
  if (fate === "permanent") return "permanent"
  if (fate === "alwaysFails") return "transient"
  if (retryCount > 0) return "succeeded"
  if (fate === "failsOnce") return "transient"
  if (fate === "asksToWait") return "retryAfter"
  if (fate === "throwsOnce") return "threw"
  return fate === "requeuesOnce" && !requeued ? "requeue" : "succeeded"
}

export interface Body {
  readonly id: number
  /** When its first publish began. */
  readonly sentAt: number
}

/** What a publisher or a worker is started with, as JSON in its one argument. */
export interface Assignment extends Workload {
  readonly name: string
  readonly urls: ReadonlyArray<string>
  readonly journal: string
}

/** A publisher's ids are `first`, `first + step` and so on. */
export interface PublisherAssignment extends Assignment {
  readonly first: number
  readonly step: number
  readonly perSecond: number
  /** It slows down while this file exists. */
  readonly brake: string
}

export const flaws = ["ack-before-handler", "ack-before-confirm"] as const
export type Flaw = (typeof flaws)[number]

export const assignment = <A extends Assignment>(): A => JSON.parse(process.argv[2] ?? "")
