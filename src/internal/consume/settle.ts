// Carries out what decide.ts says, with an ack, a nack or a confirmed copy.
import * as Cause from "effect/Cause"
import * as Context from "effect/Context"
import * as Random from "effect/Random"
import type { Headers } from "../../Headers.ts"
import type { Reason } from "../../PublishError.ts"
import type * as WorkQueue from "../../WorkQueue.ts"
import type { Core } from "../connection/core.ts"
import { markAt } from "../flow/alibi.ts"
import { annotationMarks, copyOf, type DeadReason, deathMarks, trailMarks } from "../format/copy.ts"
import { type Layout, layoutOf, type Route } from "../format/layout.ts"
import { hasSoundDeaths, type Trail } from "../format/message.ts"
import type { Runtime } from "../runtime/runtime.ts"
import type { Watch } from "../runtime/watch.ts"
import { Copier, type Order } from "./copier.ts"
import { decide } from "./decide.ts"
import type { Job } from "./job.ts"
import type { Outcome } from "./outcome.ts"
import { type Patrol, patrol } from "./patrol.ts"
import type { Fate, Report } from "./report.ts"

export class Settler {
  /** Set when the drain begins. */
  stopping = false
  readonly copier: Copier
  readonly #queue: WorkQueue.Any
  readonly #layout: Layout
  readonly #runtime: Runtime
  readonly #report: Report
  readonly #watch: Watch
  readonly #random: Random.Random
  readonly #patrol: Patrol
  readonly #safeToReject: boolean

  constructor(queue: WorkQueue.Any, core: Core, runtime: Runtime, report: Report, watch: Watch) {
    const layout = layoutOf(queue)
    const topology = core.declarer.needed(layout.home.topology)
    this.#queue = queue
    this.#layout = layout
    this.#runtime = runtime
    this.#report = report
    this.#watch = watch
    this.#random = Context.get(runtime.context, Random.Random)
    this.copier = new Copier(core.outbound, runtime, report, () => core.watch.changed())
    this.#patrol = patrol(core, runtime, topology)
    // Only declaring a queue shows that it has the arguments that make a nack safe.
    this.#safeToReject = layout.safeToReject && (topology !== undefined || layout.deadLetters === undefined)
  }

  /** False, with nothing done, for a job that has ended or is being settled already. */
  settle(job: Job, outcome: Outcome): boolean {
    if (!this.#claim(job)) return false
    const { trail } = job.message
    const decision = decide(outcome, trail, this.#queue.retry.maxRetries, this.stopping)
    this.#report.decided(job, outcome, decision)
    switch (decision._tag) {
      case "Ack":
        this.#report.count("acked")
        job.end("ack")
        break
      case "HandBack":
        // A nack would count against a suspect as a crash does.
        if (trail.suspect === undefined && job.origin.accepts("requeue")) this.giveUp(job)
        else this.#copy(job, this.#layout.home, trail, "handed_back")
        break
      case "Requeue": {
        const requeueCount = trail.requeueCount + Number(decision.counted)
        this.#copy(job, this.#layout.home, { ...trail, requeueCount, suspect: undefined }, "requeued")
        break
      }
      case "Retry":
        this.#retry(job, decision.after)
        break
      case "DeadLetter":
        this.#deadLetter(job, decision.reason, decision.cause)
    }
    return true
  }

  /** Sends a suspect to the back of its queue with a new mark, which sets the broker's count back to nothing. */
  mark(job: Job): void {
    if (this.#claim(job))
      this.#copy(job, this.#layout.home, { ...job.message.trail, suspect: markAt(this.#now()) }, "isolated")
  }

  /** Hands a job back by nack, whatever it was doing. */
  giveUp(job: Job): void {
    if (job.live) this.#report.count("handed_back")
    job.end("requeue")
  }

  #claim(job: Job): boolean {
    if (job.stage === "settling" || job.stage === "ended") return false
    job.stage = "settling"
    this.#watch.changed()
    return true
  }

  #retry(job: Job, after: number | undefined): void {
    const { trail } = job.message
    const route =
      after === undefined
        ? this.#layout.retry(trail.retryCount, this.#random.nextDoubleUnsafe())
        : this.#layout.delay(after)
    const firstFailedAt = this.#queue.deadLetter.annotated ? (trail.firstFailedAt ?? this.#now()) : undefined
    const next = { ...trail, retryCount: trail.retryCount + 1, suspect: undefined, firstFailedAt }
    this.#patrol(() => this.#copy(job, route, next, "retried"))
  }

  #deadLetter(job: Job, reason: DeadReason, cause: Cause.Cause<unknown>): void {
    const { deadLetter, name } = this.#queue
    const route = this.#layout.deadLetters
    if (route === undefined || (!deadLetter.annotated && this.#canNack(job)))
      return this.#deadLetterUntouched(job, route)
    const { trail } = job.message
    const marks = {
      ...trailMarks({ ...trail, suspect: undefined }),
      ...deathMarks(name, reason, this.#now()),
      ...(deadLetter.annotated && annotationMarks(trail, cause, this.#now()))
    }
    this.#send(job, route, marks, "dead_lettered", () => this.#deadLetterUntouched(job, route))
  }

  #canNack(job: Job): boolean {
    return this.#safeToReject && job.origin.accepts("reject") && hasSoundDeaths(job.message)
  }

  /** Adds no header, so it also serves a message that would be too large with ours on it. */
  #deadLetterUntouched(job: Job, route: Route | undefined): void {
    if (!this.#canNack(job)) {
      // Only a nack reaches a policy's route, so the message first comes round again as a copy that can be nacked.
      return this.#send(
        job,
        route ?? this.#layout.home,
        {},
        route === undefined ? "requeued" : "dead_lettered",
        undefined
      )
    }
    this.#report.count("dead_lettered")
    this.#patrol(() => job.end("reject"))
  }

  #copy(job: Job, route: Route, trail: Trail, fate: Fate): void {
    this.#send(job, route, trailMarks(trail), fate, (reason: Reason) => {
      const cause = Cause.fail(reason)
      this.#report.decided(job, { _tag: "Permanent", cause }, { _tag: "DeadLetter", reason: "permanent", cause })
      this.#deadLetterUntouched(job, this.#layout.deadLetters)
    })
  }

  #send(job: Job, route: Route, marks: Headers, fate: Fate, ifTooLarge: Order["ifTooLarge"]): void {
    if (job.live) this.copier.copyThenAck({ job, route, message: copyOf(job.message, route, marks), fate, ifTooLarge })
  }

  #now(): number {
    return this.#runtime.clock.currentTimeMillisUnsafe()
  }
}
