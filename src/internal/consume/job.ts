// One message from its arrival to its settlement. Invariant: it ends once, and only its origin hears the verdict, so
// an outcome is never sent twice or on another channel.
import type { BrokerError } from "../../BrokerError.ts"
import type { Message } from "../format/message.ts"
import type { Place } from "../runtime/chain.ts"
import { printable } from "../telemetry/printable.ts"
import type { Verdict } from "../transport/transport.ts"

/** `queued` in the intake, `taken` by the pipeline, `running` in a handler, `settling` while its copy is unconfirmed. */
export type Stage = "queued" | "taken" | "running" | "settling" | "ended"

/** Where a job came from: a channel, or a pack. */
export interface Origin {
  /** The subscription is ending, so nothing more should start. */
  readonly retiring: boolean
  /** Whether a nack can reach this job alone. If not, it takes a copy. */
  accepts(verdict: Verdict): boolean
  /** From now on a job that is handed back keeps its place in the queue, even if finished ones must go back with it. */
  keepOrder?(): void
  settle(job: Job, verdict: Verdict): void
}

/** `loss` is why the channel ended, if the job ended that way. */
export type Listener = (job: Job, loss: BrokerError | undefined) => void

export class Job {
  readonly message: Message
  readonly origin: Origin
  readonly tag: number
  stage: Stage = "queued"
  /** No other job starts until this one's handler has ended. */
  alone = false
  /** Among the jobs of its session. */
  place: Place<Job> | undefined = undefined
  #listener: Listener | undefined = undefined

  constructor(message: Message, origin: Origin, tag: number) {
    this.message = message
    this.origin = origin
    this.tag = tag
  }

  get live(): boolean {
    return this.stage !== "ended"
  }

  get started(): boolean {
    return this.stage !== "queued" && this.stage !== "taken"
  }

  /** For logs. */
  get name(): string {
    const { messageId } = this.message.properties
    return messageId === undefined ? "(no id)" : printable(messageId)
  }

  onEnd(listener: Listener): void {
    const earlier = this.#listener
    this.#listener =
      earlier === undefined
        ? listener
        : (job, loss) => {
            earlier(job, loss)
            listener(job, loss)
          }
  }

  end(verdict: Verdict): void {
    if (!this.live) return
    this.stage = "ended"
    this.origin.settle(this, verdict)
    this.#listener?.(this, undefined)
  }

  /** The broker has the message back already. */
  lose(error: BrokerError): void {
    if (!this.live) return
    this.stage = "ended"
    this.#listener?.(this, error)
  }
}
