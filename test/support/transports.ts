import { Effect } from "effect"
import type { BrokerError } from "../../src/BrokerError.ts"
import { settingsOf } from "../../src/internal/connection/settings.ts"
import * as Table from "../../src/internal/format/table.ts"
import { Runtime } from "../../src/internal/runtime/runtime.ts"
import { amqplibTransport } from "../../src/internal/transport/amqplib/connection.ts"
import { MemoryTransport } from "../../src/internal/transport/memory/connection.ts"
import { Server } from "../../src/internal/transport/memory/server.ts"
import type * as Transport from "../../src/internal/transport/transport.ts"
import type { Topology } from "../../src/Topology.ts"
import { freshVhost } from "./broker.ts"

export const textOf = ({ body }: Transport.Envelope) => Buffer.from(body).toString()

export const headersOf = ({ properties }: Transport.Envelope) => Table.decode(properties.headers ?? Table.empty)

const openChannel = Effect.fnUntraced(function* (connection: Transport.Connection, events: Array<string>) {
  const ends: Array<BrokerError> = []
  const onEnd = (error: BrokerError) => {
    ends.push(error)
    events.push("channel ended")
  }
  const channel = yield* connection.openChannel({ confirms: true, onEnd })
  const publish = (routingKey: string, body: string, more: Partial<Transport.Outgoing> = {}) =>
    Effect.callback<Transport.Confirmation>((resume) => {
      const message = { exchange: "", routingKey, body: Buffer.from(body), properties: {}, mandatory: true, ...more }
      channel.publish(message, (confirmation) => resume(Effect.succeed(confirmation)))
    })
  /** Gives the array in which the deliveries collect. */
  const consume = (queue: string, prefetch = 100, tag = queue) => {
    const received: Array<Transport.Incoming> = []
    return Effect.as(
      channel.consume({ queue, tag, prefetch, onMessage: (message) => received.push(message) }),
      received
    )
  }
  const settle = (verdict: Transport.Verdict, tag: number, multiple = false) =>
    channel.settle([{ verdict, tag, multiple }])
  const depth = (queue: string) => Effect.map(channel.inspect(queue), ({ messages }) => messages)
  const declare = (parts: Partial<Topology>) => channel.declare({ exchanges: [], queues: [], bindings: [], ...parts })
  return { channel, ends, declare, publish, consume, settle, depth }
})

const clientOf = Effect.fnUntraced(function* (
  transport: Transport.Transport,
  url: string,
  drop: Effect.Effect<unknown>
) {
  const events: Array<string> = []
  const endpoint = settingsOf({ url }).endpoints[0] ?? (yield* Effect.die("no endpoint"))
  const onEnd = () => events.push("connection ended")
  const connect = Effect.acquireRelease(
    transport.connect({ endpoint, name: "test", onBlocked: () => {}, onEnd }),
    ({ close }) => close
  )
  const connection = yield* connect
  return {
    connection,
    events,
    /** Closes every connection from the broker's side. */
    drop,
    open: openChannel(connection, events),
    openOnNewConnection: Effect.flatMap(connect, (other) => openChannel(other, []))
  }
})

/** A connection to an empty broker, through each implementation of the transport. */
export const transports = {
  memory: Effect.gen(function* () {
    const transport = new MemoryTransport(new Server(new Runtime(yield* Effect.context(), yield* Effect.scope)))
    const drop = Effect.sync(() => transport.dropConnections())
    return yield* clientOf(transport, "amqp://memory", drop)
  }),
  RabbitMQ: Effect.flatMap(freshVhost, (vhost) =>
    clientOf(
      amqplibTransport,
      vhost.url,
      Effect.suspend(() => vhost.closeConnections())
    )
  )
}
