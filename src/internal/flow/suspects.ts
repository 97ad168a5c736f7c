// Finds the message that kills its worker. The broker counts a delivery against every message that the dead worker
// held, and against those of a clean restart or an outage too, so a high count only makes a suspect.
//
// A suspect is marked by a confirmed copy, which sets its count to nothing. Marked ones then run one at a time, in the
// whole Broker, with nothing else running in their consumer. One that waits while another kills the process is charged
// too, so before any runs, every other charged one is marked afresh. Only a message that is running gets past a count
// of one.
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import type { BrokerError } from "../../BrokerError.ts"
import type { Job } from "../consume/job.ts"
import type { Parts } from "../consume/parts.ts"
import { briefly, realSleep } from "../runtime/grace.ts"
import type { Runtime } from "../runtime/runtime.ts"

const SUSPECT_AT = 3
const CONVICT_AT = 4

/** Long enough for the other consumers of a process that has just started to get their own suspects. */
const GATHER_MILLIS = 250

/** Whoever settles by hand may be waiting for more messages first. */
const MANUAL_PATIENCE_MILLIS = 5000

/** An event loop that stands still for this long can miss two heartbeats of the shortest kind. */
const STALL_MILLIS = 1500

const MAX_PARDONS = 10_000

const runAlone = Effect.fnUntraced(function* (job: Job, parts: Parts) {
  const { handlers, intake, manual, subscription, watch } = parts
  const until = (done: () => boolean): Effect.Effect<unknown> =>
    manual ? briefly(watch.until(done), MANUAL_PATIENCE_MILLIS) : watch.until(done)
  const none = (...stages: ReadonlyArray<Job["stage"]>): boolean =>
    job.started || !parts.jobs().some(({ stage }) => stages.includes(stage))

  intake.hold(true)
  yield* until(() => job.started || (handlers.runs.size === 0 && none("taken", "running")))
  // A crash before their acks would repeat finished work, and double what was just copied.
  yield* briefly(watch.until(() => none("settling")))
  for (const session of subscription.sessions) session.flush()
  intake.pushAlone(job)
  yield* until(() => job.stage === "settling" || !job.live)
  intake.hold(false)
})

export class Docket {
  readonly #runtime: Runtime
  readonly #fresh = new Map<Job, Parts>()
  readonly #charged = new Map<Job, Parts>()
  readonly #remarking = new Map<Job, Parts>()
  /** The marks of suspects that this process lost to an outage and outlived. */
  readonly #pardons = new Set<string>()
  #state: "idle" | "choosing" | "running" = "idle"
  #lastTick = 0
  #stalled = false

  constructor(runtime: Runtime) {
    this.#runtime = runtime
  }

  /** False for a job that is under no suspicion, and goes its usual way. */
  takes(job: Job, parts: Parts): boolean {
    const { deliveryCount, suspect } = job.message.trail
    if (suspect === undefined) {
      if (deliveryCount < SUSPECT_AT) return false
      parts.report.suspected(job)
      parts.settler.mark(job)
    } else if (deliveryCount > 0 && this.#pardons.delete(suspect)) {
      this.#remark(job, parts)
    } else if (deliveryCount >= CONVICT_AT) {
      const text = `Run alone, it was left unsettled ${deliveryCount} times: the process died, or stopped answering the broker`
      parts.settler.settle(job, { _tag: "Crashed", cause: Cause.fail(new Error(text)) })
    } else {
      job.onEnd((_, loss) => this.#ended(job, suspect, loss))
      if (deliveryCount > 0 && this.#state === "running") this.#remark(job, parts)
      else (deliveryCount > 0 ? this.#charged : this.#fresh).set(job, parts)
      if (this.#state === "idle") this.#runtime.fork(this.#hearAll())
    }
    return true
  }

  #ended(job: Job, mark: string, loss: BrokerError | undefined): void {
    this.#fresh.delete(job)
    this.#charged.delete(job)
    if (loss?.reason._tag !== "ConnectionLost" || this.#tick()) return
    this.#pardons.add(mark)
    for (const oldest of this.#pardons) if (this.#pardons.size <= MAX_PARDONS || !this.#pardons.delete(oldest)) break
  }

  /** Whether the event loop has stood still since this suspect's turn began, which may be what cut the connection. */
  #tick(): boolean {
    const now = performance.now()
    this.#stalled ||= now - this.#lastTick > STALL_MILLIS
    this.#lastTick = now
    return this.#stalled
  }

  #remark(job: Job, parts: Parts): void {
    this.#remarking.set(job, parts)
    job.onEnd(() => this.#remarking.delete(job))
    parts.settler.mark(job)
  }

  #choose(): readonly [Job, Parts] | undefined {
    const count = ([job]: readonly [Job, Parts]): number => job.message.trail.deliveryCount
    const [chosen, ...others] = [...this.#charged].toSorted((a, b) => count(b) - count(a))
    this.#charged.clear()
    for (const [job, parts] of others) this.#remark(job, parts)
    const [next = undefined] = chosen === undefined ? this.#fresh : [chosen]
    if (next !== undefined) this.#fresh.delete(next[0])
    return next
  }

  #hearAll(): Effect.Effect<void> {
    this.#state = "choosing"
    this.#lastTick = performance.now()
    const ticker = setInterval(() => this.#tick(), STALL_MILLIS / 4).unref()
    return Effect.gen({ self: this }, function* () {
      yield* realSleep(GATHER_MILLIS)
      for (let next; (next = this.#choose()) !== undefined;) {
        this.#state = "running"
        this.#stalled = false
        for (const [job, { subscription, watch }] of this.#remarking) {
          yield* watch.until(() => !job.live)
          for (const session of subscription.sessions) session.flush()
        }
        if (next[0].message.trail.deliveryCount > 0) yield* realSleep(GATHER_MILLIS)
        yield* runAlone(...next)
        this.#state = "choosing"
      }
      this.#state = "idle"
    }).pipe(Effect.ensuring(Effect.sync(() => clearInterval(ticker))))
  }
}
