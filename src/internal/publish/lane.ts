// The publishes to one exchange, in order, on a channel of their own: a refusal that closes it harms no other exchange.
// Invariant: an entry is in `waiting` or in `sent`, never both, and one that ended while waiting is never sent.
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import { type BrokerError, MessageTooLarge } from "../../BrokerError.ts"
import { NotSent, OutcomeUnknown, type Reason, Refused, Unroutable } from "../../PublishError.ts"
import type { Topology } from "../../Topology.ts"
import type { Declarer } from "../connection/declarer.ts"
import { isFlowing, type Link } from "../connection/link.ts"
import { Chain, type Place } from "../runtime/chain.ts"
import { Fifo } from "../runtime/fifo.ts"
import { disarm, type Runtime, type Timed } from "../runtime/runtime.ts"
import { printable } from "../telemetry/printable.ts"
import { brokerError, connectionLost } from "../transport/errors.ts"
import type { Channel, Confirmation, Connection } from "../transport/transport.ts"
import { blame } from "./blame.ts"
import type { Done, Request, Ticket } from "./request.ts"
import { type OnStall, Pulse } from "./stall.ts"

const MAX_UNCONFIRMED_BYTES = 32 * 1024 * 1024

/** No broker is set to refuse a body of this size. */
const SURELY_SMALL = 1024

export interface LaneOptions {
  readonly link: Link
  readonly declarer: Declarer
  readonly runtime: Runtime
  readonly maxUnconfirmed: number
}

class Entry implements Ticket, Timed {
  readonly lane: Lane
  readonly request: Request
  readonly topology: Topology | undefined
  /** Nothing once the caller has its answer or has left. */
  done: Done | undefined
  sent: Place<Entry> | undefined = undefined
  /** Of the declaration that it was sent under. */
  version: number | undefined = undefined
  redeclared = false
  deadline = 0
  armed: Place<Timed> | undefined = undefined

  constructor(lane: Lane, request: Request, topology: Topology | undefined, done: Done) {
    this.lane = lane
    this.request = request
    this.topology = topology
    this.done = done
  }

  cancel(): void {
    this.lane.abandon(this, undefined)
  }

  expire(): void {
    this.lane.expire(this)
  }
}

const notSent = (cause: BrokerError): NotSent => new NotSent({ message: `it was not sent. ${cause.message}`, cause })

const refused = (cause: BrokerError): Refused =>
  new Refused({ message: `the broker refused it: ${cause.message}`, cause })

export class Lane {
  sentBytes = 0
  confirms = 0
  readonly #options: LaneOptions
  readonly #onChange: () => void
  readonly #onStall: OnStall
  readonly #pulse: Pulse
  readonly #waiting = new Fifo<Entry>()
  readonly #sent = new Chain<Entry>()
  /** Those in `sent` that nobody waits for any more. They count against the cap all the same. */
  #abandoned = 0
  #channel: Channel | undefined
  #proven = false
  #largestConfirmed = SURELY_SMALL
  #largestSent = SURELY_SMALL
  #preparing = false
  #pumping = false

  constructor(options: LaneOptions, onChange: () => void, onStall: OnStall) {
    this.#options = options
    this.#onChange = onChange
    this.#onStall = onStall
    this.#pulse = new Pulse({
      runtime: options.runtime,
      owed: () => this.#sent.size > 0 && isFlowing(options.link.state),
      ping: Effect.suspend(() => this.#channel?.ping ?? Effect.void),
      onChange: () => this.#pump()
    })
  }

  /** How many publishes are sent and still within their deadlines. */
  get awaited(): number {
    return this.#sent.size - this.#abandoned
  }

  /** Whether anyone waits for an answer. */
  get busy(): boolean {
    return this.#waiting.size > 0 || this.awaited > 0 || this.#preparing
  }

  send(request: Request, done: Done, now: number | undefined): Ticket {
    const { declarer, link, runtime } = this.#options
    const entry = new Entry(this, request, declarer.needed(request.topology), done)
    if (link.state._tag === "Up" || (link.state._tag === "Down" && request.settings.waitForConnection)) {
      runtime.arm(entry, request.settings.timeout, now)
      this.#waiting.push(entry)
      this.#pump()
    } else {
      this.#finish(entry, notSent(link.state.error))
    }
    return entry
  }

  linkChanged(): void {
    const { state } = this.#options.link
    if (state._tag !== "Up") {
      this.#failWaiting(state.error, (entry) => state._tag === "Ended" || !entry.request.settings.waitForConnection)
    }
    this.#pump()
  }

  /** Answers every publish that is left, and gives up the channel. The Effect waits for that to close. */
  close(error: BrokerError): Effect.Effect<unknown> {
    const channel = this.#channel
    this.#failWaiting(error, () => true)
    return channel === undefined ? Effect.void : Fiber.await(this.#retire(channel, error))
  }

  expire(entry: Entry): void {
    const { link, runtime } = this.#options
    const { outlastsAlarm, settings } = entry.request
    const alarm = link.state._tag === "Up" ? link.state.blocked : undefined
    if (outlastsAlarm === true && alarm !== undefined) return runtime.arm(entry, settings.timeout)
    const cause = link.state._tag === "Up" ? undefined : link.state.error
    const why =
      alarm === undefined
        ? (cause?.message ?? "The broker is slow or out of reach")
        : `The broker is blocked: ${printable(alarm)}`
    this.abandon(
      entry,
      entry.sent !== undefined
        ? new OutcomeUnknown({
            message: `no confirm came in ${settings.timeout} ms, so it may or may not be queued. ${why}`
          })
        : new NotSent({ message: `it could not be sent in ${settings.timeout} ms. ${why}`, cause })
    )
  }

  /** Ends an entry before the broker has answered. Without a `reason` the caller is not told. */
  abandon(entry: Entry, reason: Reason | undefined): void {
    const { done } = entry
    if (done === undefined) return
    entry.done = undefined
    disarm(entry)
    if (entry.sent !== undefined) this.#abandoned++
    if (reason !== undefined) done(reason)
    this.#pump()
  }

  #finish(entry: Entry, reason: Reason | undefined): void {
    const { done } = entry
    entry.done = undefined
    disarm(entry)
    done?.(reason)
  }

  #failWaiting(error: BrokerError, affected: (entry: Entry) => boolean): void {
    const failed: Array<Entry> = []
    for (const entry of this.#waiting.takeAll()) {
      if (affected(entry)) failed.push(entry)
      else this.#waiting.push(entry)
    }
    const reason = notSent(error)
    for (const entry of failed) this.#finish(entry, reason)
  }

  // An answer resumes its caller, who may publish again from inside this loop.
  #pump(): void {
    if (this.#pumping) return
    this.#pumping = true
    try {
      if (this.#pulse.stalled) this.#giveUpChannel()
      for (let entry; (entry = this.#waiting.peek()) !== undefined;) {
        if (entry.done === undefined) this.#waiting.shift()
        else if (!this.#trySend(entry)) break
      }
    } finally {
      this.#pumping = false
    }
    this.#pulse.watch()
    this.#onChange()
  }

  #trySend(entry: Entry): boolean {
    const { declarer, link, maxUnconfirmed } = this.#options
    const channel = this.#channel
    if (!isFlowing(link.state) || this.#preparing || this.#pulse.doubtful) return false
    entry.version = entry.topology && declarer.version(entry.topology)
    const undeclared = entry.version === undefined ? entry.topology : undefined
    if (channel === undefined || undeclared !== undefined) {
      this.#prepare(link.state.connection, undeclared)
      return !this.#preparing
    }
    const size = entry.request.message.body.length
    // Confirms that never come would close the lane for good. A new channel opens only if the broker answers.
    if (this.#sent.size >= maxUnconfirmed || this.sentBytes >= MAX_UNCONFIRMED_BYTES) return this.#giveUpChannel()
    // A body over the broker's limit closes the channel and takes earlier confirms with it. So one that is larger than
    // any before waits for those.
    if (size > this.#largestSent && this.awaited > 0) return false
    this.#largestSent = Math.max(this.#largestSent, size)
    this.#waiting.shift()
    this.#transmit(channel, entry)
    return true
  }

  #transmit(channel: Channel, entry: Entry): void {
    const { message, settings } = entry.request
    entry.sent = this.#sent.add(entry)
    this.sentBytes += message.body.length
    channel.publish(message, (confirmation) => this.#confirmed(entry, confirmation))
    const { done } = entry
    if (settings.confirm || done === undefined || done === this.#logFailure) return
    entry.done = this.#logFailure
    done(undefined)
  }

  readonly #logFailure: Done = (reason) => {
    if (reason === undefined) return
    this.#options.runtime.log(Effect.logError(`A publish that did not wait for its confirm failed: ${reason.message}`))
  }

  #leaveSent(entry: Entry): void {
    entry.sent?.leave()
    this.sentBytes -= entry.request.message.body.length
    if (entry.done === undefined) this.#abandoned--
    entry.sent = undefined
  }

  #confirmed(entry: Entry, confirmation: Confirmation): void {
    const { body, exchange, routingKey } = entry.request.message
    this.#leaveSent(entry)
    if (confirmation === "oversized") {
      const message = "its headers do not fit the frame_max of this connection"
      this.#finish(entry, refused(brokerError(new MessageTooLarge({ message, size: body.length }))))
    } else {
      this.#proven = true
      this.confirms++
      this.#pulse.reset()
      this.#largestConfirmed = Math.max(this.#largestConfirmed, body.length)
      if (confirmation === "confirmed") this.#finish(entry, undefined)
      else if (confirmation === "nacked") {
        this.#finish(entry, new Refused({ message: "the broker refused it, as it does when a queue is full or down" }))
      } else if (!this.#declareAgain(entry)) {
        const message = printable(`no queue is bound to the exchange "${exchange}" for the key "${routingKey}"`)
        this.#finish(entry, new Unroutable({ message }))
      } else this.#waiting.push(entry)
    }
    this.#pump()
  }

  /** The message went nowhere, so something was deleted. True if it should be sent again once that is mended. */
  #declareAgain(entry: Entry): boolean {
    if (entry.topology === undefined) return false
    this.#options.declarer.doubt(entry.topology, entry.version)
    if (entry.redeclared) return false
    entry.redeclared = true
    return true
  }

  /** False while a publish may yet be confirmed in time, or an alarm explains the silence. */
  #giveUpChannel(): boolean {
    const { link, runtime } = this.#options
    const { state } = link
    if (this.#channel === undefined || this.awaited > 0 || !isFlowing(state)) return false
    const exchange = printable(this.#sent.first?.item.request.message.exchange ?? "")
    const warning = `RabbitMQ has stopped confirming for the exchange "${exchange}". Replacing its channel`
    if (this.#pulse.stalled) runtime.log(Effect.logWarning(warning))
    const bytes = this.sentBytes
    this.#retire(this.#channel, connectionLost("The broker stopped confirming"))
    this.#onStall(state.connection, bytes)
    return true
  }

  #retire(channel: Channel, error: BrokerError): Fiber.Fiber<void> {
    this.#channelEnded(error)
    return this.#options.runtime.fork(channel.close)
  }

  #channelEnded(error: BrokerError): void {
    const entries = [...this.#sent]
    const sizes = entries.map((entry) => entry.request.message.body.length)
    const blames = blame(error, sizes, this.#proven)
    this.#channel = undefined
    this.#proven = false
    this.#pulse.reset()
    this.#largestSent = this.#largestConfirmed

    const unknown = new OutcomeUnknown({
      message: `no confirm came, so it may or may not be queued. ${error.message}`,
      cause: error
    })
    const again: Array<Entry> = []
    const failed: Array<readonly [Entry, Reason]> = []
    for (const [index, entry] of entries.entries()) {
      this.#leaveSent(entry)
      const mendable = error.reason._tag === "NotFound" && this.#declareAgain(entry)
      // Where the exchange was deleted, a message that did get through is sent twice rather than failed.
      if (blames[index] === "discarded" || mendable) again.push(entry)
      else failed.push([entry, blames[index] === "refused" ? refused(error) : unknown])
    }
    for (const entry of [...again, ...this.#waiting.takeAll()]) this.#waiting.push(entry)
    for (const [entry, reason] of failed) this.#finish(entry, reason)
    this.#pump()
  }

  #prepare(connection: Connection, topology: Topology | undefined): void {
    const { declarer, runtime } = this.#options
    let opened: Channel | undefined
    const onEnd = (error: BrokerError): void => {
      if (opened !== undefined && this.#channel === opened) this.#channelEnded(error)
    }
    const step =
      topology === undefined
        ? Effect.map(
            connection.openChannel({ confirms: true, onEnd }),
            (channel) => void (this.#channel = opened = channel)
          )
        : declarer.declareAndKeep(connection, topology)
    this.#preparing = true
    runtime.fork(
      Effect.map(Effect.result(step), (result) => {
        this.#preparing = false
        // When the connection is what failed, each entry's own setting says whether it waits for the next.
        if (result._tag === "Failure" && !result.failure.isRetryable) {
          this.#failWaiting(result.failure, (entry) => topology === undefined || entry.topology === topology)
        }
        this.linkChanged()
      })
    )
  }
}
