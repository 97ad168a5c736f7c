// Publish first, ack second. Until its copy is confirmed the original stays unacked, and the copy is tried again with
// back-off: handing the original back would spin its handler.
import type { Reason } from "../../PublishError.ts"
import type { PublishSettings } from "../connection/settings.ts"
import type { Route } from "../format/layout.ts"
import type { Outbound } from "../publish/outbound.ts"
import type { Request, Ticket } from "../publish/request.ts"
import { backoff } from "../runtime/backoff.ts"
import { disarm, type Runtime, type Timed } from "../runtime/runtime.ts"
import type { Outgoing } from "../transport/transport.ts"
import type { Job } from "./job.ts"
import type { Fate, Report } from "./report.ts"

const settings: PublishSettings = { confirm: true, timeout: 30_000, waitForConnection: true }

export interface Order {
  readonly job: Job
  readonly route: Route
  readonly message: Outgoing
  readonly fate: Fate
  /** What to do instead if the broker will never take a copy of this size. */
  readonly ifTooLarge: ((reason: Reason) => void) | undefined
}

export class Copier {
  /** The jobs whose copies have failed and are being tried again. */
  readonly stuck: Set<Job> = new Set()
  readonly #outbound: Outbound
  readonly #runtime: Runtime
  readonly #report: Report
  readonly #onStuck: () => void

  constructor(outbound: Outbound, runtime: Runtime, report: Report, onStuck: () => void) {
    this.#outbound = outbound
    this.#runtime = runtime
    this.#report = report
    this.#onStuck = onStuck
  }

  copyThenAck({ fate, ifTooLarge, job, message, route }: Order): void {
    const request: Request = { message, topology: route.topology, settings, outlastsAlarm: true }
    let failures = 0
    let ticket: Ticket | undefined

    const done = (reason: Reason | undefined): void => {
      if (!job.live) return
      if (reason === undefined) {
        this.#report.count(fate)
        return job.end("ack")
      }
      if (ifTooLarge !== undefined && reason._tag === "Refused" && reason.cause?.reason._tag === "MessageTooLarge") {
        return ifTooLarge(reason)
      }
      this.#report.copyFailed(job, route.routingKey, reason)
      this.stuck.add(job)
      this.#onStuck()
      this.#runtime.arm(again, backoff(++failures, 100, 3200))
    }
    const again: Timed = {
      deadline: 0,
      armed: undefined,
      expire: () => {
        ticket = this.#outbound.send(request, done)
      }
    }

    job.onEnd(() => {
      // If the original went back to the broker, a copy that is not sent yet would be a duplicate.
      ticket?.cancel()
      disarm(again)
      if (failures > 0 && this.stuck.delete(job)) this.#onStuck()
    })
    again.expire()
  }
}
