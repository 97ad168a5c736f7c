// One pass over a dead-letter queue, up to the depth that it had at the start. AMQP has no way to look without taking,
// so whatever is not acked stays unacked, known only by its tag, until the pass ends and puts it back.
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { type BrokerError, NotFound } from "../../BrokerError.ts"
import type { Core } from "../connection/core.ts"
import type { Message } from "../format/message.ts"
import { briefly, realSleep } from "../runtime/grace.ts"
import { Watch } from "../runtime/watch.ts"
import { inspect } from "../telemetry/depth.ts"
import { brokerError } from "../transport/errors.ts"
import type { Connection, QueueState } from "../transport/transport.ts"
import { Hand } from "./hand.ts"
import { readDead, type Source } from "./letter.ts"
import { renewer } from "./renew.ts"

const FIRST_BATCH = 16
const MAX_BATCH = 1000
const MAX_BATCH_BYTES = 8 * 1024 * 1024

/** The broker walks a channel's unacked messages for each single ack, so those that are held are spread over several. */
const HAND_SIZE = 2000
const MAX_HANDS = 100

/** A third of RabbitMQ's default ack timeout. */
const MAX_HOLD_MILLIS = 600_000
const PUT_BACK_MILLIS = 10_000
/** Another consumer may take what is put back. Or it was only the last scan's, counted until its acks are applied. */
const CONTESTED_MILLIS = 1000

/** A message that a scan holds. */
export interface Held {
  readonly message: Message
  readonly hand: Hand
  readonly tag: number
}

/** A quorum queue that does not answer in this time is reported as empty. */
const BUSY_MILLIS = 250

export const askAgainIfBusy = <A extends QueueState, R>(
  ask: Effect.Effect<A, BrokerError, R>,
  tries: number = 8
): Effect.Effect<A, BrokerError, R> =>
  Effect.suspend(() => {
    const since = performance.now()
    return Effect.flatMap(ask, (state) =>
      state.messages + state.consumers === 0 && performance.now() - since >= BUSY_MILLIS && tries > 1
        ? askAgainIfBusy(ask, tries - 1)
        : Effect.succeed(state)
    )
  })

export const stateOf = (core: Core, { deadLetterQueue, queue }: Source): Effect.Effect<QueueState, BrokerError> =>
  Effect.catchReason(askAgainIfBusy(inspect(core, deadLetterQueue)), "BrokerError", "NotFound", () => {
    const message = `There is no queue "${deadLetterQueue}", where the dead letters of "${queue}" would be`
    return Effect.fail(brokerError(new NotFound({ message })))
  })

export class Scan {
  readonly source: Source
  readonly depth: number
  /** Changes when a batch is full or a channel ends. Its user may report changes of its own, too. */
  readonly watch: Watch = new Watch()
  /** Why a channel ended. The broker has taken its messages back. */
  failure: BrokerError | undefined
  /** How many of `depth` are still to come. */
  remaining: number
  readonly #core: Core
  readonly #connection: Connection
  readonly #renew: (held: ReadonlyArray<Held>) => Effect.Effect<void>
  #hands: Array<Hand> = []
  #heldSince = 0
  /** Someone else takes messages from the queue, too. */
  #contested: boolean
  #batch = FIRST_BATCH

  constructor(core: Core, connection: Connection, source: Source, start: QueueState) {
    this.source = source
    this.depth = this.remaining = start.messages
    this.#contested = start.consumers > 0
    this.#core = core
    this.#connection = connection
    this.#renew = renewer(core, source)
  }

  /** The next messages, at most `most` of them. There are none at the end. */
  next(most: number): Effect.Effect<Array<Held>, BrokerError> {
    return Effect.gen({ self: this }, function* () {
      if (this.failure !== undefined) return yield* this.failure
      const count = Math.min(most, this.remaining, this.#batch)
      if (count <= 0) return []
      const hand = yield* this.#handWithRoom
      const drawn = yield* hand.draw(count, () => this.failure)
      this.#contested ||= drawn.length < count
      this.remaining = drawn.length < count ? 0 : this.remaining - drawn.length
      const bytes = drawn.reduce(
        (sum, { body, properties }) => sum + body.length + (properties.headers?.length ?? 0),
        1
      )
      this.#batch = Math.min(MAX_BATCH, this.#batch * 4, Math.ceil((MAX_BATCH_BYTES * drawn.length) / bytes))
      return drawn.map((one) => ({ message: readDead(one, one.redelivered, this.source), hand, tag: one.tag }))
    })
  }

  /** For messages that stay in the queue. */
  keep(held: ReadonlyArray<Held>): Effect.Effect<void> {
    return this.#renew(held)
  }

  /** Sends the acks so far. */
  flush(): void {
    for (const hand of this.#hands) hand.flush()
  }

  /** Whether it is time for `rewind`, before the broker's ack timeout closes a channel. */
  get overdue(): boolean {
    return this.#hands.length > 0 && this.#core.runtime.now() - this.#heldSince > MAX_HOLD_MILLIS
  }

  /** Puts back what is held, to come by again. */
  get rewind(): Effect.Effect<void> {
    return Effect.map(Effect.uninterruptible(this.release), (count) => void (this.remaining += count))
  }

  /** Puts back what is held, and says how many. It waits until they are counted again, so the next scan finds them. */
  get release(): Effect.Effect<number> {
    return Effect.gen({ self: this }, function* () {
      const hands = this.#hands
      this.#hands = []
      const held = (): number => hands.reduce((sum, hand) => sum + hand.size, 0)
      const scanned = held()
      const channel = hands.at(-1)?.channel
      if (channel === undefined) return 0
      const state = channel.inspect(this.source.deadLetterQueue)

      const putBack = Effect.gen({ self: this }, function* () {
        yield* Effect.forEach(hands, (hand) => hand.finish, { concurrency: "unbounded", discard: true })
        const count = held()
        const before = yield* askAgainIfBusy(state)
        for (const hand of hands) hand.putBack()
        if (count === 0) return
        const deadline = this.#contested ? performance.now() + CONTESTED_MILLIS : Infinity
        while ((yield* state).messages < before.messages + count && performance.now() < deadline) yield* realSleep(5)
      })
      yield* briefly(Effect.ignore(putBack), PUT_BACK_MILLIS)
      yield* Effect.forEach(hands, (hand) => hand.channel.close, { concurrency: "unbounded", discard: true })
      return scanned
    })
  }

  get #handWithRoom(): Effect.Effect<Hand, BrokerError> {
    const last = this.#hands.at(-1)
    if (last !== undefined && last.size < Math.max(HAND_SIZE, this.depth / MAX_HANDS)) return Effect.succeed(last)
    if (last === undefined) this.#heldSince = this.#core.runtime.now()
    let hand: Hand | undefined
    const onEnd = (error: BrokerError): void => {
      if (hand === undefined || !this.#hands.includes(hand)) return
      this.failure ??= error
      this.watch.changed()
    }
    return Effect.map(this.#connection.openChannel({ confirms: false, onEnd }), (channel) => {
      hand = new Hand(channel, this.source.deadLetterQueue, this.watch)
      this.#hands.push(hand)
      return hand
    })
  }
}

/** On the consuming connection, which no resource alarm blocks. */
export const openScan = (core: Core, source: Source): Effect.Effect<Scan, BrokerError, Scope.Scope> =>
  Effect.flatMap(Effect.all([core.consuming.current, stateOf(core, source)]), ([connection, start]) =>
    Effect.acquireRelease(
      Effect.sync(() => new Scan(core, connection, source, start)),
      (scan) => scan.release
    )
  )
