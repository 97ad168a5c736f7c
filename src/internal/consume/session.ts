// One subscription on one channel, from the consume to the close.
import * as Effect from "effect/Effect"
import type { BrokerError } from "../../BrokerError.ts"
import { read } from "../format/message.ts"
import { unpack } from "../packing/unpack.ts"
import { Chain } from "../runtime/chain.ts"
import { briefly } from "../runtime/grace.ts"
import { Watch } from "../runtime/watch.ts"
import type { Channel, Connection, Incoming, Verdict } from "../transport/transport.ts"
import { AckWindow } from "./acks.ts"
import { Barrier } from "./barrier.ts"
import { Job, type Origin } from "./job.ts"

export interface SessionOptions {
  readonly queue: string
  readonly tag: string
  readonly prefetch: number
  /** Cancelling would promote a standby while handlers still run here, so only the close ends the subscription. */
  readonly singleActive: boolean
  readonly admit: (job: Job) => void
  /** Hands back a job that has not started when the session retires. */
  readonly recall: (job: Job) => void
  readonly onJobEnd: (job: Job, loss: BrokerError | undefined) => void
}

export class Session implements Origin {
  /** Those that have not ended. */
  readonly jobs: Chain<Job> = new Chain()
  retiring = false
  /** Whether the broker may still deliver here. */
  subscribed = false
  readonly #options: SessionOptions
  readonly #acks = new AckWindow()
  readonly #barrier = new Barrier()
  readonly #watch = new Watch()
  /** Hand-backs wait for the cancel, or they would come straight back. */
  readonly #parked: Array<number> = []
  #channel: Channel | undefined
  #error: BrokerError | undefined
  #flushing = false

  constructor(options: SessionOptions) {
    this.#options = options
  }

  subscribe(
    connection: Connection,
    prepare: (channel: Channel) => Effect.Effect<void, BrokerError>
  ): Effect.Effect<void, BrokerError> {
    const { prefetch, queue, tag } = this.#options
    return connection.openChannel({ confirms: false, onEnd: this.#onEnd }).pipe(
      Effect.tap((channel) => prepare((this.#channel = channel))),
      Effect.flatMap((channel) => {
        this.subscribed = !this.retiring
        return this.subscribed ? channel.consume({ queue, tag, prefetch, onMessage: this.#onMessage }) : Effect.void
      })
    )
  }

  /** Succeeds when the session starts to retire, and fails if its channel ends first. */
  get served(): Effect.Effect<void, BrokerError> {
    return Effect.flatMap(
      this.#watch.until(() => this.retiring || this.#error !== undefined),
      () => (this.#error === undefined ? Effect.void : Effect.fail(this.#error))
    )
  }

  /** Nothing more starts from here on. */
  retire(): void {
    if (this.retiring) return
    this.retiring = true
    for (const job of this.jobs) if (!job.started) this.#options.recall(job)
    this.#watch.changed()
  }

  /** Cancels at the broker, and sends the hand-backs. */
  get cancel(): Effect.Effect<void> {
    return Effect.suspend(() => {
      if (this.#channel === undefined || !this.subscribed || this.#options.singleActive) return Effect.void
      this.#barrier.cancelled()
      return Effect.map(Effect.ignore(this.#channel.cancel(this.#options.tag)), () => {
        this.subscribed = false
        for (const tag of this.#parked.splice(0)) this.#acks.decide(tag, "requeue")
        this.flush()
      })
    })
  }

  get settled(): Effect.Effect<unknown> {
    return this.#watch.until(() => this.jobs.size === 0)
  }

  get close(): Effect.Effect<void> {
    return Effect.suspend(() => {
      this.flush()
      const channel = this.#channel
      if (channel === undefined) return Effect.void
      return this.#barrier.pass(channel, this.#options.queue).pipe(
        Effect.flatMap((strays) => {
          for (const stray of strays) this.#onMessage(stray)
          return strays.length === 0 ? Effect.void : Effect.map(this.settled, this.flush)
        }),
        briefly,
        Effect.andThen(channel.close)
      )
    })
  }

  accepts(): boolean {
    return true
  }

  settle(job: Job, verdict: Verdict): void {
    if (verdict === "requeue" && this.subscribed) return void this.#parked.push(job.tag)
    this.#acks.decide(job.tag, verdict)
    // With the whole prefetch decided, the broker sends nothing that could join them.
    if (this.#acks.decided >= this.#options.prefetch) return this.flush()
    if (this.#flushing) return
    this.#flushing = true
    setImmediate(this.flush)
  }

  readonly flush = (): void => {
    this.#flushing = false
    const settlements = this.#acks.take()
    if (settlements.length === 0) return
    this.#barrier.sent(settlements)
    this.#channel?.settle(settlements)
  }

  readonly #onMessage = (incoming: Incoming): void => {
    this.#acks.open(incoming.tag)
    const job = new Job(read(incoming, incoming.redelivered, this.#options.queue), this, incoming.tag)
    const items = unpack(job)
    if (items === undefined) this.#hold(job)
    else for (const item of items) this.#hold(item)
  }

  #hold(job: Job): void {
    job.place = this.jobs.add(job)
    job.onEnd(this.#onJobEnd)
    this.#options.admit(job)
  }

  readonly #onJobEnd = (job: Job, loss: BrokerError | undefined): void => {
    job.place?.leave()
    if (this.jobs.size === 0 && this.retiring) this.#watch.changed()
    this.#options.onJobEnd(job, loss)
  }

  readonly #onEnd = (error: BrokerError): void => {
    this.#error = error
    this.subscribed = false
    for (const job of this.jobs) job.lose(error)
    this.#watch.changed()
  }
}
