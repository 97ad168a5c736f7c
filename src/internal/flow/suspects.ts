// Finds the message that kills its worker. The broker counts a delivery against every message that the dead worker
// held, and against those of a clean restart or an outage too, so a high count only makes a suspect.
//
// A suspect is marked by a confirmed copy, which sets its count to nothing. Marked ones then run one at a time, in the
// whole Broker, with nothing else running in their consumer. One that waits while another kills the process is charged
// too, so before any runs, every other charged one is marked afresh. Only a message that is running gets past a count
// of one, and from there on the Broker's other consumers start nothing beside it either.
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import type { Job } from "../consume/job.ts"
import type { Parts } from "../consume/parts.ts"
import type { RunningConsumer } from "../consume/pipeline.ts"
import { briefly, realSleep } from "../runtime/grace.ts"
import type { Runtime } from "../runtime/runtime.ts"
import type { Alibi } from "./alibi.ts"

const SUSPECT_AT = 3
const STOP_ALL_AT = 2
const CONVICT_AT = 4

/** Long enough for the other consumers of a process that has just started to get their own suspects. */
const GATHER_MILLIS = 250

/** For handlers that may never end: those of other queues, and a user who settles by hand and waits for more first. */
const PATIENCE_MILLIS = 5000

/** The suspect's handler may be waiting for another queue of this process. */
const MAX_STOP_ALL_MILLIS = 60_000

type Case = readonly [Job, Parts]

const countOf = (job: Job): number => job.message.trail.deliveryCount

const hasNone = (parts: Parts, ...stages: ReadonlyArray<Job["stage"]>): boolean =>
  !parts.jobs().some(({ stage }) => stages.includes(stage))

export class Docket {
  readonly #runtime: Runtime
  readonly #alibi: Alibi
  readonly #consumers: ReadonlySet<RunningConsumer>
  readonly #fresh = new Map<Job, Parts>()
  readonly #charged = new Map<Job, Parts>()
  readonly #remarking = new Map<Job, Parts>()
  /** The suspects for which every consumer stands still. */
  readonly #grave = new Set<Job>()
  #held: Parts | undefined
  #state: "idle" | "choosing" | "running" = "idle"

  constructor(runtime: Runtime, alibi: Alibi, consumers: ReadonlySet<RunningConsumer>) {
    this.#runtime = runtime
    this.#alibi = alibi
    this.#consumers = consumers
  }

  /** Whether a consumer must start nothing but the suspect that it is given. */
  holds(parts: Parts): boolean {
    return this.#held === parts || this.#grave.size > 0
  }

  /** False for a job that is under no suspicion, and goes its usual way. */
  takes(job: Job, parts: Parts): boolean {
    const { deliveryCount, suspect } = job.message.trail
    if (suspect === undefined) {
      if (deliveryCount < SUSPECT_AT) return false
      parts.report.suspected(job)
      parts.settler.mark(job)
    } else if (deliveryCount > 0 && this.#alibi.covers(suspect)) {
      this.#remark(job, parts)
    } else if (deliveryCount >= CONVICT_AT) {
      const text = `Run alone, it was left unsettled ${deliveryCount} times: the process died, or stopped answering the broker`
      parts.settler.settle(job, { _tag: "Crashed", cause: Cause.fail(new Error(text)) })
    } else if (deliveryCount > 0 && this.#state === "running") {
      this.#remark(job, parts)
    } else {
      const waiting = deliveryCount > 0 ? this.#charged : this.#fresh
      waiting.set(job, parts)
      if (deliveryCount >= STOP_ALL_AT) this.#grave.add(job)
      job.onEnd(() => {
        waiting.delete(job)
        this.#release(job)
      })
      this.#keepGravest()
      if (this.#state === "idle") this.#runtime.fork(this.#hearAll())
    }
    return true
  }

  #release(job: Job): void {
    if (this.#grave.delete(job)) for (const { parts } of this.#consumers) parts.intake.wake()
  }

  #remark(job: Job, parts: Parts): void {
    this.#remarking.set(job, parts)
    job.onEnd(() => this.#remarking.delete(job))
    this.#release(job)
    parts.settler.mark(job)
  }

  /** At once, or a process that dies at each start for reasons of its own would convict all that it holds. */
  #keepGravest(): void {
    for (const [job, parts] of [...this.#charged].toSorted(([a], [b]) => countOf(b) - countOf(a)).slice(1)) {
      this.#charged.delete(job)
      this.#remark(job, parts)
    }
  }

  #choose(): Case | undefined {
    const waiting = this.#charged.size > 0 ? this.#charged : this.#fresh
    const [next] = waiting
    if (next !== undefined) waiting.delete(next[0])
    return next
  }

  #hearAll(): Effect.Effect<void> {
    this.#state = "choosing"
    return Effect.gen({ self: this }, function* () {
      yield* realSleep(GATHER_MILLIS)
      for (let next; (next = this.#choose()) !== undefined; this.#state = "choosing") {
        this.#state = "running"
        for (const [job, parts] of this.#remarking) {
          yield* briefly(
            parts.watch.until(() => !job.live),
            PATIENCE_MILLIS
          )
          parts.subscription.flush()
          if (job.live) break
        }
        if (countOf(next[0]) > 0) yield* realSleep(GATHER_MILLIS)
        yield* this.#runAlone(next)
      }
      this.#state = "idle"
    }).pipe(this.#alibi.watching)
  }

  #runAlone([job, parts]: Case): Effect.Effect<void> {
    const until = (on: Parts, done: () => boolean): Effect.Effect<unknown> =>
      on.manual || on !== parts ? briefly(on.watch.until(done), PATIENCE_MILLIS) : on.watch.until(done)
    // A crash before their acks would repeat finished work, and double what was just copied.
    const quiet = (on: Parts): Effect.Effect<void> =>
      until(on, () => job.started || (on.handlers.runs.size === 0 && hasNone(on, "taken", "running"))).pipe(
        Effect.andThen(briefly(on.watch.until(() => job.started || hasNone(on, "settling")))),
        Effect.map(() => on.subscription.flush())
      )
    const handled = until(parts, () => job.stage === "settling" || !job.live)

    return Effect.gen({ self: this }, function* () {
      this.#held = parts
      const affected = this.#grave.has(job) ? [...this.#consumers].map((consumer) => consumer.parts) : [parts]
      yield* Effect.forEach(affected, quiet, { concurrency: "unbounded", discard: true })
      parts.intake.pushAlone(job)
      if (this.#grave.has(job)) yield* briefly(handled, MAX_STOP_ALL_MILLIS)
      this.#release(job)
      yield* handled
      this.#held = undefined
      parts.intake.wake()
    })
  }
}
