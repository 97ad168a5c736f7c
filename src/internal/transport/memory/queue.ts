// One queue: its consumers, its limits, expiry at the head, and dead-lettering.
import type { Runtime, Timed } from "../../runtime/runtime.ts"
import type { Verdict } from "../transport.ts"
import type { QueueSettings } from "./arguments.ts"
import { Backlog, type Entry } from "./backlog.ts"
import { deadLettered, type DeathReason, type Stored, withHeaders, wouldCycle } from "./message.ts"
import type { Wire } from "./wire.ts"

/** RabbitMQ's wait before it forwards a dead letter again that found no queue with room. */
const FORWARD_AGAIN_MILLIS = 180_000

/** The rounding of a float must not keep a message past the timer that was set for it. */
const SLACK_MILLIS = 0.002

export interface Subscriber {
  /** How many more it may be sent. */
  credit: number
  deliver(entry: Entry): void
}

export interface Host {
  readonly runtime: Runtime
  readonly wire: Wire
  route(message: Stored): ReadonlyArray<Queue>
}

interface DeadLetter {
  readonly message: Stored
  readonly reached: Set<Queue>
}

export class Queue {
  readonly name: string
  readonly settings: QueueSettings
  readonly ready: Backlog = new Backlog()
  /** Whoever is first has the next turn. */
  readonly subscribers: Set<Subscriber> = new Set()
  unacked = 0
  /** Rises whenever a message comes or goes. */
  movements = 0
  readonly #host: Host
  readonly #expiry: Timed
  readonly #forwarding: Timed
  readonly #held: Array<DeadLetter> = []

  constructor(name: string, settings: QueueSettings, host: Host) {
    this.name = name
    this.settings = settings
    this.#host = host
    // A timer with no time left fires from inside the call that sets it.
    const timer = (run: () => void): Timed => ({ deadline: 0, armed: undefined, expire: () => host.wire.send(run) })
    this.#expiry = timer(() => this.flow())
    this.#forwarding = timer(() => {
      for (const letter of this.#held.splice(0)) this.#forward(letter)
    })
  }

  /** Whether it is a delay queue that holds a message. Any other expiry is not the message's way, but its end. */
  get delaying(): boolean {
    return this.ready.size > 0 && this.settings.ttl < Infinity && this.settings.deadLetterExchange !== undefined
  }

  /** Whether a message here is still on its way, and not just waiting for a consumer to start. */
  get unfinished(): boolean {
    return this.unacked > 0 || this.#held.length > 0 || this.delaying
  }

  /** False if the queue is full and says so. */
  offer(message: Stored): boolean {
    const { maxBytes, maxLength, maxPriority, rejectWhenFull, ttl } = this.settings
    const { expiration = Infinity, priority = 0 } = message.properties
    const { ready } = this
    const overflows = ready.size + this.#held.length >= maxLength || ready.bytes + message.body.length > maxBytes
    if (rejectWhenFull && overflows && this.#nextSubscriber() === undefined) return false
    const entry: Entry = {
      message,
      priority: Math.min(priority, maxPriority),
      arrival: this.movements++,
      expiresAt: this.#host.runtime.now() + Math.min(ttl, Number(expiration)),
      returns: 0
    }
    ready.add(entry)
    this.flow(entry)
    return true
  }

  /** Call `flow` after the last of a batch, so that those which came back together leave in their order. */
  settle(entry: Entry, verdict: Verdict): void {
    this.unacked--
    this.movements++
    if (verdict === "ack") return
    if (verdict === "reject") this.#deadLetter(entry, "rejected")
    else if (++entry.returns > this.settings.deliveryLimit) this.#deadLetter(entry, "delivery_limit")
    else this.ready.add(entry)
  }

  /** The message as a consumer gets it. */
  asDelivered({ message, returns }: Entry): Stored {
    if (!this.settings.quorum || returns === 0) return message
    return { ...message, properties: withHeaders(message.properties, { "x-delivery-count": BigInt(returns) }) }
  }

  /** What it holds and has not handed out, in order. Dead letters that it could not forward yet come first. */
  contents(): Array<{ readonly message: Stored; readonly redelivered: boolean }> {
    return [
      ...this.#held.map(({ message }) => ({ message, redelivered: false })),
      ...this.ready.toArray().map((entry) => ({ message: this.asDelivered(entry), redelivered: entry.returns > 0 }))
    ]
  }

  #nextSubscriber(): Subscriber | undefined {
    for (const subscriber of this.subscribers) {
      if (subscriber.credit > 0) return subscriber
      if (this.settings.singleActive) break
    }
    return undefined
  }

  /** Delivers, expires and drops what it can. `fresh` has just arrived, so a waiting consumer gets it even at TTL 0. */
  flow(fresh?: Entry): void {
    const { maxBytes, maxLength, rejectWhenFull, singleActive } = this.settings
    const { runtime } = this.#host
    const { ready } = this
    const now = runtime.now()
    for (let head; (head = ready.head) !== undefined;) {
      const expired = head !== fresh && head.expiresAt <= now + SLACK_MILLIS
      const subscriber = expired ? undefined : this.#nextSubscriber()
      const surplus = !rejectWhenFull && (ready.size > maxLength || ready.bytes > maxBytes)
      if (!expired && subscriber === undefined && !surplus) break
      ready.dropHead()
      this.movements++
      if (subscriber === undefined) {
        this.#deadLetter(head, expired ? "expired" : "maxlen")
        continue
      }
      if (!singleActive && this.subscribers.delete(subscriber)) this.subscribers.add(subscriber)
      this.unacked++
      subscriber.credit--
      subscriber.deliver(head)
    }
    const next = ready.head?.expiresAt ?? Infinity
    if (next < (this.#expiry.armed === undefined ? Infinity : this.#expiry.deadline)) {
      runtime.arm(this.#expiry, Math.max(0, next - now), now)
    }
  }

  #deadLetter({ message }: Entry, reason: DeathReason): void {
    const { deadLetterExchange: exchange, deadLetterKey: routingKey } = this.settings
    if (exchange === undefined) return
    const time = new Date(Math.max(0, this.#host.runtime.clock.currentTimeMillisUnsafe()))
    const dead = deadLettered(message, { queue: this.name, reason, time, exchange, routingKey })
    this.#forward({ message: dead, reached: new Set() })
  }

  #forward(letter: DeadLetter): void {
    const { message, reached } = letter
    const targets = this.#host.route(message).filter((queue) => !wouldCycle(message, queue.name))
    for (const queue of targets) if (!reached.has(queue) && queue.offer(message)) reached.add(queue)
    if (!this.settings.atLeastOnce || (targets.length > 0 && targets.every((queue) => reached.has(queue)))) return
    this.#held.push(letter)
    if (this.#forwarding.armed === undefined) this.#host.runtime.arm(this.#forwarding, FORWARD_AGAIN_MILLIS)
  }
}
