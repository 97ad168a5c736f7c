// The verdict on a run, from its ledger alone. Nothing here does I/O or knows the library.
import type { Attempt, Entry, Journal } from "./ledger.ts"
import { Progress } from "./progress.ts"
import type { FaultKind } from "./schedule.ts"
import {
  CHOSEN_DELAY_MILLIS,
  concurrency,
  type Fate,
  MAX_RETRIES,
  type QueueName,
  type Result,
  RETRY_MILLIS,
  type Script
} from "./workload.ts"

export const RESUME_WITHIN_MILLIS = 60_000

/** The broker keeps time in whole milliseconds. */
const ROUNDING_MILLIS = 1

export interface FaultRecord {
  readonly kind: FaultKind
  readonly target: string
  /** When nothing more was done to the system. A dead link stays dead, so that is its beginning. */
  readonly endedAt: number
  /** Those that must be seen to work again. */
  readonly actors: ReadonlyArray<string>
}

export interface Evidence {
  readonly scriptOf: (id: number) => Script
  readonly queues: ReadonlyArray<QueueName>
  readonly journals: ReadonlyArray<Journal>
  /** The message id of each dead letter. */
  readonly deadLetters: ReadonlyArray<string | undefined>
  readonly faults: ReadonlyArray<FaultRecord>
  /** Processes that ended by themselves, or would not end, and queues that did not empty. */
  readonly incidents: ReadonlyArray<string>
}

export const rules = {
  lost: "confirmed, but neither handled successfully nor in the DLQ",
  wronglyDead: "in the DLQ without cause",
  early: "retried or delivered early",
  overBound: "over the concurrency bound",
  keyOverlap: "run beside another message of its key",
  whilePaused: "started while paused",
  stalled: "work did not resume",
  incident: "a process or a queue did not end as it should"
} as const

export interface Violation {
  readonly rule: keyof typeof rules
  readonly detail: string
}

export interface Verdict {
  readonly confirmed: number
  readonly succeeded: number
  readonly deadLettered: number
  readonly retries: number
  /** Successes and dead letters beyond the first of each message. */
  readonly duplicates: number
  /** Infinite where work never resumed. */
  readonly recoveries: ReadonlyArray<{ readonly kind: FaultKind; readonly millis: number }>
  readonly violations: ReadonlyArray<Violation>
}

const waitAfter: Readonly<Partial<Record<Result, number>>> = {
  transient: RETRY_MILLIS,
  threw: RETRY_MILLIS,
  retryAfter: CHOSEN_DELAY_MILLIS
}

/** The attempt that a message must have failed before it may be dead. The others must never be. */
const lastAttempt: Readonly<Partial<Record<Fate, number>>> = { permanent: 0, alwaysFails: MAX_RETRIES }

const about = (id: number, { fate, queue }: Script): string => `message ${id} (${fate}, ${queue})`

/** The rules that hold within one process. */
function* checkProcess({ actor, entries }: Journal, scriptOf: Evidence["scriptOf"]): Iterable<Violation> {
  const running = new Map<QueueName, number>()
  const keys = new Map<number, number>()
  const paused = new Set<QueueName>()
  for (const entry of entries) {
    const { queue } = entry
    if (entry._tag === "Paused") paused.add(queue)
    if (entry._tag === "Resumed") paused.delete(queue)
    if (entry._tag !== "Started" && entry._tag !== "Ended") continue
    const change = entry._tag === "Started" ? 1 : -1
    const count = (running.get(queue) ?? 0) + change
    running.set(queue, count)
    if (change > 0 && count > concurrency[queue]) {
      yield { rule: "overBound", detail: `${actor} ran ${count} handlers of ${queue}` }
    }
    if (change > 0 && paused.has(queue)) yield { rule: "whilePaused", detail: `${actor} on ${queue}` }
    if (queue !== "ordered") continue
    for (const { id } of entry.attempts) {
      const script = scriptOf(id)
      const holders = (keys.get(script.key) ?? 0) + change
      keys.set(script.key, holders)
      if (change > 0 && holders > 1) yield { rule: "keyOverlap", detail: `${about(id, script)} in ${actor}` }
    }
  }
}

interface Tally {
  readonly confirmed: Array<number>
  readonly successes: Array<number>
  /** For each message and attempt that failed, the earliest moment at which the next attempt is due. */
  readonly failures: Map<string, number>
}

const attemptKey = (id: number, retryCount: number): string => `${id}/${retryCount}`

const tally = (entries: ReadonlyArray<Entry>): Tally => {
  const { confirmed, failures, successes }: Tally = { confirmed: [], successes: [], failures: new Map() }
  for (const entry of entries) {
    if (entry._tag === "Confirmed") for (const { id } of entry.messages) confirmed.push(id)
    if (entry._tag !== "Ended") continue
    for (const { id, result, retryCount } of entry.attempts) {
      if (result === "succeeded") successes.push(id)
      if (result === "succeeded" || result === "requeue" || result === "interrupted") continue
      const key = attemptKey(id, retryCount)
      failures.set(key, Math.min(failures.get(key) ?? Infinity, entry.at + (waitAfter[result] ?? Infinity)))
    }
  }
  return { confirmed, failures, successes }
}

function* checkTiming(entries: ReadonlyArray<Entry>, { failures }: Tally, { scriptOf }: Evidence): Iterable<Violation> {
  for (const entry of entries) {
    if (entry._tag !== "Started") continue
    for (const { id, retryCount, sentAt } of entry.attempts) {
      const script = scriptOf(id)
      const firstDue = script.fate === "delayed" ? sentAt + CHOSEN_DELAY_MILLIS : -Infinity
      const due = retryCount === 0 ? firstDue : (failures.get(attemptKey(id, retryCount - 1)) ?? Infinity)
      if (entry.at >= due - ROUNDING_MILLIS) continue
      const how = due === Infinity ? "with no failure before it" : `${Math.round(due - entry.at)} ms early`
      yield { rule: "early", detail: `attempt ${retryCount + 1} of ${about(id, script)} began ${how}` }
    }
  }
}

function* checkDeadLetters({ failures }: Tally, { deadLetters, scriptOf }: Evidence): Iterable<Violation> {
  for (const name of new Set(deadLetters)) {
    if (name === undefined || !/^\d+$/.test(name)) {
      yield { rule: "wronglyDead", detail: `a message that no publisher sent, with the id ${name}` }
      continue
    }
    const id = Number(name)
    const script = scriptOf(id)
    const last = lastAttempt[script.fate]
    const deserved = script.fate === "malformed" || (last !== undefined && failures.has(attemptKey(id, last)))
    if (!deserved) yield { rule: "wronglyDead", detail: about(id, script) }
  }
}

const isRetry = ({ retryCount }: Attempt): boolean => retryCount > 0

export const check = (evidence: Evidence): Verdict => {
  const { deadLetters, faults, incidents, journals, queues, scriptOf } = evidence
  const entries = journals.flatMap((journal) => journal.entries)
  const counted = tally(entries)
  const succeeded = new Set(counted.successes)
  const dead = new Set(deadLetters)

  const progress = new Progress()
  for (const journal of journals) for (const entry of journal.entries) progress.add(journal.actor, entry)
  const recoveries = faults.map((fault) => {
    const { at, last } = progress.resumed(fault.endedAt, fault.actors, queues)
    return { ...fault, last, millis: at - fault.endedAt }
  })

  return {
    confirmed: counted.confirmed.length,
    succeeded: succeeded.size,
    deadLettered: dead.size,
    retries: entries.flatMap((entry) => (entry._tag === "Started" ? entry.attempts : [])).filter(isRetry).length,
    duplicates: counted.successes.length - succeeded.size + deadLetters.length - dead.size,
    recoveries: recoveries.map(({ kind, millis }) => ({ kind, millis })),
    violations: [
      ...counted.confirmed
        .filter((id) => !succeeded.has(id) && !dead.has(String(id)))
        .map((id): Violation => ({ rule: "lost", detail: about(id, scriptOf(id)) })),
      ...checkDeadLetters(counted, evidence),
      ...checkTiming(entries, counted, evidence),
      ...journals.flatMap((journal) => [...checkProcess(journal, scriptOf)]),
      ...recoveries
        .filter(({ millis }) => millis > RESUME_WITHIN_MILLIS)
        .map(({ kind, last, target }): Violation => ({
          rule: "stalled",
          detail: `${last}, after ${kind} of ${target}`
        })),
      ...incidents.map((detail): Violation => ({ rule: "incident", detail }))
    ]
  }
}
