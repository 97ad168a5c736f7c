import * as Amqp from "amqplib"
import * as Effect from "effect/Effect"
import * as Redacted from "effect/Redacted"
import type { BrokerError } from "../../../BrokerError.ts"
import { formatHost } from "../../connection/address.ts"
import { connectionLost } from "../errors.ts"
import type { Channel, Connection, ConnectOptions, Transport } from "../transport.ts"
import { goodbye, type OpenChannel, wrapChannel } from "./channel.ts"
import { channelError, connectError } from "./errors.ts"
import { frameMax, sendBytes, takeFramesWith, unsentBytes } from "./internals.ts"
import { Reader } from "./reader.ts"
import { Writer } from "./writer.ts"

/** A promise cannot be interrupted, so what it opens after an interruption is closed again. */
const acquire = <A extends { readonly close: Effect.Effect<void> }>(
  open: () => Promise<A>,
  onError: (error: Error) => BrokerError,
  abort?: () => void
): Effect.Effect<A, BrokerError> =>
  Effect.callback<A, BrokerError>((resume) => {
    const opening = open()
    opening.then(
      (opened) => resume(Effect.succeed(opened)),
      (error: Error) => resume(Effect.fail(onError(error)))
    )
    return Effect.sync(() => {
      abort?.()
      opening.then(
        (opened) => Effect.runFork(opened.close),
        () => {}
      )
    })
  })

const wrapConnection = (model: Amqp.ChannelModel, socket: AbortController, options: ConnectOptions): Connection => {
  const channels = new Set<OpenChannel>()
  let ended: BrokerError | undefined
  const reader = new Reader()
  const writer = new Writer(frameMax(model), {
    send: (bytes) => {
      if (ended === undefined) sendBytes(model, bytes)
    },
    isDrained: () => unsentBytes(model) === 0
  })

  const end = (cause?: Error): void => {
    if (ended !== undefined) return
    const address = formatHost(options.endpoint)
    ended = connectionLost(`The connection to ${address} ended: ${cause?.message ?? "closed by this process"}`)
    options.onEnd(ended)
    for (const channel of channels) channel.end(ended)
  }

  takeFramesWith(model, reader.take)
  model.on("blocked", options.onBlocked)
  model.on("unblocked", () => options.onBlocked(undefined))
  model.on("error", end)
  model.on("close", end)
  // amqplib only ends its side of the socket, which a dead peer never answers.
  const destroy = (): void => void setImmediate(() => socket.abort())
  model.on("error", destroy)
  model.on("close", destroy)

  return {
    openChannel: ({ confirms, onEnd }) =>
      acquire<Channel>(
        async () => {
          const opened = await (confirms ? model.createConfirmChannel() : model.createChannel())
          const channel = wrapChannel(opened, reader, writer, (error) => {
            channels.delete(channel)
            onEnd(error)
          })
          if (ended !== undefined) throw ended
          channels.add(channel)
          return channel
        },
        (error) => ended ?? channelError(error)
      ),
    close: goodbye(() => {
      writer.flush()
      end()
      return model.close()
    }).pipe(Effect.ensuring(Effect.sync(() => socket.abort())))
  }
}

const dial = async (socket: AbortController, options: ConnectOptions): Promise<Connection> => {
  const { external, heartbeatSeconds, host, password, port, tls, username, vhost } = options.endpoint
  const model = await Amqp.connect(
    {
      protocol: tls === undefined ? "amqp" : "amqps",
      hostname: host,
      port,
      username,
      password: Redacted.value(password),
      // amqplib percent-decodes this field, unlike the others.
      vhost: encodeURIComponent(vhost),
      heartbeat: heartbeatSeconds
    },
    {
      ...(tls && Redacted.value(tls)),
      ...(external && { credentials: Amqp.credentials.external() }),
      signal: socket.signal,
      noDelay: true,
      clientProperties: { connection_name: options.name }
    } as Amqp.SocketOptions
  )
  return wrapConnection(model, socket, options)
}

export const amqplibTransport: Transport = {
  connect: (options) =>
    Effect.suspend(() => {
      const socket = new AbortController()
      return acquire(
        () => dial(socket, options),
        (error) => connectError(options.endpoint, error),
        () => socket.abort()
      )
    })
}
