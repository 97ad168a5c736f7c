// One channel of a scan, and the messages that it holds unacked.
import * as Effect from "effect/Effect"
import { type BrokerError, OperationRefused } from "../../BrokerError.ts"
import { AckWindow } from "../consume/acks.ts"
import { Barrier } from "../consume/barrier.ts"
import { briefly } from "../runtime/grace.ts"
import type { Watch } from "../runtime/watch.ts"
import { brokerError } from "../transport/errors.ts"
import type { Channel, Incoming } from "../transport/transport.ts"

const QUIET_MILLIS = 200
/** Thirty seconds without a message. */
const MAX_QUIET_SPELLS = 150

export class Hand {
  /** How many it holds. */
  size = 0
  readonly channel: Channel
  readonly #queue: string
  readonly #watch: Watch
  readonly #window = new AckWindow()
  readonly #barrier = new Barrier()
  #rounds = 0
  #lastTag = 0

  constructor(channel: Channel, queue: string, watch: Watch) {
    this.channel = channel
    this.#queue = queue
    this.#watch = watch
  }

  /**
   * Takes `count` messages, or fewer if the queue runs dry. Each call has a consumer of its own, cancelled before any of
   * its messages is acked, so the broker never sends one more than was asked for.
   */
  draw(count: number, failure: () => BrokerError | undefined): Effect.Effect<Array<Incoming>, BrokerError> {
    return Effect.gen({ self: this }, function* () {
      const { channel } = this
      const queue = this.#queue
      const tag = `effect-rabbitmq-dead-letters-${++this.#rounds}`
      const drawn: Array<Incoming> = []
      const onMessage = (message: Incoming): void => {
        this.#hold(message)
        if (drawn.push(message) === count) this.#watch.changed()
      }
      const full = this.#watch.until(() => drawn.length >= count || failure())

      const fill = Effect.gen(function* () {
        // Messages that are on their way are not counted, so one empty count proves nothing.
        for (let quiet = 0, empty = 0; drawn.length < count && empty < 2;) {
          const before = drawn.length
          yield* briefly(full, QUIET_MILLIS)
          const error = failure()
          if (error !== undefined) return yield* error
          if (drawn.length > before) [quiet, empty] = [0, 0]
          if (drawn.length > before || drawn.length >= count) continue
          // A quorum queue that is too busy to answer reports no messages and no consumers, not even this one.
          const { consumers, messages } = yield* channel.inspect(queue)
          empty = messages === 0 && consumers > 0 && drawn.length === before ? empty + 1 : 0
          if (++quiet < MAX_QUIET_SPELLS) continue
          const message = `"${queue}" hands out none of its messages. Another consumer may be its single active one`
          return yield* brokerError(new OperationRefused({ message }))
        }
      })

      yield* channel.consume({ queue, tag, prefetch: count, onMessage }).pipe(
        Effect.andThen(fill),
        // A consumer that is left would be sent again what is put back.
        Effect.onError(() => briefly(Effect.ignore(channel.cancel(tag))))
      )
      this.#barrier.cancelled()
      yield* channel.cancel(tag)
      return drawn
    })
  }

  ack(tag: number): void {
    this.#window.decide(tag, "ack")
    this.size--
  }

  flush(): void {
    const settlements = this.#window.take()
    if (settlements.length === 0) return
    this.#barrier.sent(settlements)
    this.channel.settle(settlements)
  }

  /** Sends the acks so far, and makes sure that closing the channel drops none. It may hold one more afterwards. */
  get finish(): Effect.Effect<void> {
    return Effect.suspend(() => {
      this.flush()
      return Effect.map(this.#barrier.pass(this.channel, this.#queue), (strays) => {
        for (const stray of strays) this.#hold(stray)
      })
    })
  }

  /** With one nack: from RabbitMQ 4.3 that costs no delivery, which closing the channel does. */
  putBack(): void {
    this.flush()
    for (let tag = 1; tag <= this.#lastTag; tag++) this.#window.decide(tag, "requeue")
    const last = this.#window.take().at(-1)
    if (last !== undefined) this.channel.settle([{ ...last, multiple: true }])
    this.size = 0
  }

  #hold({ tag }: Incoming): void {
    this.#window.open(tag)
    this.#lastTag = tag
    this.size++
  }
}
