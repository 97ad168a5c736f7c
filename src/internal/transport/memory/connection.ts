// The transport whose broker lives in this process.
import * as Effect from "effect/Effect"
import { type BrokerError, Unreachable } from "../../../BrokerError.ts"
import { brokerError, connectionLost } from "../errors.ts"
import type { Channel, ChannelOptions, Connection, ConnectOptions, Transport } from "../transport.ts"
import { MemoryChannel } from "./channel.ts"
import type { Server } from "./server.ts"

const lost = (why: string): BrokerError => connectionLost(`The connection to the in-memory broker ended: ${why}`)

class MemoryConnection implements Connection {
  /** The channels that are open at the broker's end. */
  readonly #served = new Set<MemoryChannel>()
  /** Those that are open at the client's. */
  readonly #open = new Set<MemoryChannel>()
  readonly #server: Server
  readonly #options: ConnectOptions
  #ended: BrokerError | undefined
  #dropped = false

  constructor(server: Server, options: ConnectOptions) {
    this.#server = server
    this.#options = options
  }

  openChannel({ confirms, onEnd }: ChannelOptions): Effect.Effect<Channel, BrokerError> {
    return Effect.flatMap(this.#server.wire.flushed, () => {
      if (this.#ended !== undefined) return Effect.fail(this.#ended)
      const channel: MemoryChannel = new MemoryChannel({
        server: this.#server,
        user: this.#options.endpoint.username,
        confirms,
        dropConnection: (why) => MemoryConnection.drop([this], why),
        onReleased: () => this.#served.delete(channel),
        onEnd: (error) => {
          this.#open.delete(channel)
          onEnd(error)
        }
      })
      this.#open.add(channel)
      if (this.#dropped) channel.release()
      else this.#served.add(channel)
      return Effect.succeed(channel)
    })
  }

  readonly close: Effect.Effect<void> = Effect.suspend(() => {
    const why = "closed by this process"
    this.#server.wire.send(() => MemoryConnection.drop([this], why))
    this.#end(lost(why))
    return this.#server.wire.flushed
  })

  /** Closes them at the broker's end. What is on its way to the broker is lost. */
  static drop(connections: ReadonlyArray<MemoryConnection>, why: string): void {
    const channels = connections.flatMap((connection) => [...connection.#served])
    for (const channel of channels) channel.deliveries.unsubscribe()
    for (const channel of channels) channel.release()
    for (const connection of connections) {
      connection.#dropped = true
      connection.#server.wire.send(() => connection.#end(lost(why)))
    }
  }

  #end(error: BrokerError): void {
    if (this.#ended !== undefined) return
    this.#ended = error
    this.#options.onEnd(error)
    for (const channel of this.#open) channel.end(error)
  }
}

export class MemoryTransport implements Transport {
  /** Connecting fails until this time, on the server's clock. */
  downUntil: number = -Infinity
  readonly server: Server
  readonly #connections = new Set<MemoryConnection>()

  constructor(server: Server) {
    this.server = server
  }

  connect(options: ConnectOptions): Effect.Effect<Connection, BrokerError> {
    return Effect.flatMap(this.server.wire.flushed, () => {
      if (this.server.runtime.now() < this.downUntil) {
        return Effect.fail(brokerError(new Unreachable({ message: "Cannot reach the in-memory broker: an outage" })))
      }
      const connection: MemoryConnection = new MemoryConnection(this.server, {
        ...options,
        onEnd: (error) => {
          this.#connections.delete(connection)
          options.onEnd(error)
        }
      })
      this.#connections.add(connection)
      return Effect.succeed(connection)
    })
  }

  dropConnections(): void {
    MemoryConnection.drop([...this.#connections], "dropped by the test")
  }
}
