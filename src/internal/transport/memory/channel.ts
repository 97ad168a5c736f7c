// A channel has two ends with the wire between them, and each learns late that the other has closed.
import * as Effect from "effect/Effect"
import { BrokerError } from "../../../BrokerError.ts"
import type { Topology } from "../../../Topology.ts"
import { connectionLost } from "../errors.ts"
import type * as Transport from "../transport.ts"
import { Deliveries } from "./deliveries.ts"
import { fitsFrame, transmitted } from "./message.ts"
import type { Server } from "./server.ts"

export interface ChannelOptions extends Transport.ChannelOptions {
  readonly server: Server
  readonly user: string
  /** For the refusals that cost the whole connection. */
  readonly dropConnection: (why: string) => void
  readonly onReleased: () => void
}

export class MemoryChannel implements Transport.Channel {
  readonly deliveries: Deliveries = new Deliveries()
  readonly #options: ChannelOptions
  readonly #server: Server
  readonly #unanswered = new Set<(failure: Effect.Effect<never, BrokerError>) => void>()
  #ended: BrokerError | undefined
  #released = false

  constructor(options: ChannelOptions) {
    this.#options = options
    this.#server = options.server
  }

  /** Closes the client's end. */
  end(error: BrokerError): void {
    if (this.#ended !== undefined) return
    this.#ended = error
    this.#options.onEnd(error)
    for (const resume of this.#unanswered) resume(Effect.fail(error))
    this.#unanswered.clear()
  }

  /** Closes the broker's end. */
  release(): void {
    this.#released = true
    this.deliveries.close()
    this.#options.onReleased()
  }

  declare({ bindings, exchanges, queues }: Topology): Effect.Effect<void, BrokerError> {
    return this.#call(() => {
      for (const exchange of exchanges) this.#server.declareExchange(exchange)
      for (const queue of queues) this.#server.declareQueue(queue)
      for (const binding of bindings) this.#server.bind(binding)
    })
  }

  inspect(queue: string): Effect.Effect<Transport.QueueState, BrokerError> {
    return this.#call(() => {
      const { ready, subscribers } = this.#server.queue(queue)
      return { messages: ready.size, consumers: subscribers.size }
    })
  }

  purge(queue: string): Effect.Effect<number, BrokerError> {
    return this.#call(() => {
      const { ready } = this.#server.queue(queue)
      const { size } = ready
      ready.clear()
      return size
    })
  }

  publish(message: Transport.Outgoing, done: (confirmation: Transport.Confirmation) => void): void {
    if (!fitsFrame(message)) return this.#toClient(() => done("oversized"))
    const { confirms, user } = this.#options
    const { mandatory } = message
    const envelope = transmitted(message)
    this.#toBroker(() => {
      const confirmation = this.#server.publish(envelope, mandatory, user)
      if (confirms) this.#toClient(() => done(confirmation))
    })
  }

  readonly ping: Effect.Effect<void, BrokerError> = this.#call(() => {})

  consume(options: Transport.ConsumeOptions): Effect.Effect<void, BrokerError> {
    return this.#call(() => {
      if (this.deliveries.has(options.tag)) {
        return this.#options.dropConnection(`NOT_ALLOWED - attempt to reuse consumer tag '${options.tag}'`)
      }
      this.deliveries.consume(this.#server.queue(options.queue), options, (message) =>
        this.#toClient(() => options.onMessage(message))
      )
    })
  }

  cancel(tag: string): Effect.Effect<void, BrokerError> {
    return this.#call(() => this.deliveries.cancel(tag))
  }

  settle(settlements: ReadonlyArray<Transport.Settlement>): void {
    for (const settlement of settlements) this.#toBroker(() => this.deliveries.settle(settlement))
  }

  readonly close: Effect.Effect<void> = Effect.suspend(() => {
    this.#toBroker(() => this.release())
    this.end(connectionLost("The channel was closed"))
    return this.#server.wire.flushed
  })

  #toClient(arrive: () => void): void {
    this.#server.wire.send(() => this.#ended === undefined && arrive())
  }

  #toBroker(operation: () => void): void {
    if (this.#ended !== undefined) return
    this.#server.wire.send(() => {
      if (this.#released) return
      try {
        operation()
      } catch (error) {
        // RabbitMQ, too, answers a request that it cannot read by closing the connection.
        if (!(error instanceof BrokerError)) return this.#options.dropConnection(`INTERNAL_ERROR - ${String(error)}`)
        this.#toClient(() => this.end(error))
        this.release()
      }
    })
  }

  #call<A>(operation: () => A): Effect.Effect<A, BrokerError> {
    return Effect.callback<A, BrokerError>(
      (resume) => {
        if (this.#ended !== undefined) return resume(Effect.fail(this.#ended))
        this.#unanswered.add(resume)
        this.#toBroker(() => {
          const result = operation()
          this.#toClient(() => {
            this.#unanswered.delete(resume)
            resume(Effect.succeed(result))
          })
        })
      },
      { blockedOn: this }
    )
  }
}
