import type * as Amqp from "amqplib"
import * as Effect from "effect/Effect"
import type { BrokerError } from "../../../BrokerError.ts"
import { briefly } from "../../runtime/grace.ts"
import { connectionLost } from "../errors.ts"
import type { Channel, ChannelOptions, ConsumeOptions } from "../transport.ts"
import { Confirms } from "./confirms.ts"
import { declare } from "./declarations.ts"
import { channelError } from "./errors.ts"
import { channelNumber, takeOverConfirms } from "./internals.ts"
import type { Reader } from "./reader.ts"
import type { Writer } from "./writer.ts"

/** Waits for a closing handshake, but not for long. */
export const goodbye = (close: () => Promise<void>): Effect.Effect<void> =>
  briefly(Effect.promise(() => attempt(close).catch(() => {})))

/** amqplib throws at once on a channel that has closed, and rejects on one that closes later. */
const attempt = async <A>(call: () => Promise<A>): Promise<A> => call()

export interface OpenChannel extends Channel {
  /** For the connection to call when it ends. */
  end(error: BrokerError): void
}

export const wrapChannel = (
  channel: Amqp.Channel,
  reader: Reader,
  writer: Writer,
  onEnd: ChannelOptions["onEnd"]
): OpenChannel => {
  const number = channelNumber(channel)
  const confirms = new Confirms()
  const consumers = new Map<string, ConsumeOptions["onMessage"]>()
  let ended: BrokerError | undefined

  const end = (error: BrokerError): void => {
    if (ended !== undefined) return
    ended = error
    // A frame of ours that followed the closing handshake would cost the whole connection.
    writer.flush()
    reader.detach(number)
    confirms.clear()
    onEnd(error)
  }

  const call = <A>(operation: () => Promise<A>): Effect.Effect<A, BrokerError> =>
    Effect.tryPromise({
      try: () => (ended === undefined ? operation() : Promise.reject(ended)),
      catch: (error) => ended ?? channelError(error as Error)
    })

  // AMQP has no ping. A prefetch changes nothing, as `consume` sets its own.
  const ping = (): Promise<unknown> => (writer.flush(), channel.prefetch(0))

  const closeBecause = (error: BrokerError): Promise<void> => {
    end(error)
    return channel.close()
  }

  takeOverConfirms(channel)
  channel.on("error", (error: Error) => end(channelError(error)))
  channel.on("ack", ({ deliveryTag, multiple }) => confirms.confirm(deliveryTag, multiple, "confirmed"))
  channel.on("nack", ({ deliveryTag, multiple }) => confirms.confirm(deliveryTag, multiple, "nacked"))
  reader.attach(number, {
    delivered: (tag, message) => consumers.get(tag)?.(message),
    returned: (message) => confirms.returned(message)
  })

  return {
    end,
    declare: (topology) => call(() => declare(channel, topology, ping)),
    inspect: (queue) =>
      Effect.map(
        call(() => channel.checkQueue(queue)),
        (reply) => ({ messages: reply.messageCount, consumers: reply.consumerCount })
      ),
    purge: (queue) =>
      Effect.map(
        call(() => channel.purgeQueue(queue)),
        (reply) => reply.messageCount
      ),
    publish: (message, done) => {
      if (ended !== undefined) return
      if (writer.publish(number, message)) confirms.add(message, done)
      else done("oversized")
    },
    ping: Effect.asVoid(call(ping)),
    consume: ({ onMessage, prefetch, queue, tag }) => {
      // The Reader takes the messages, so amqplib calls this only for a cancel by the broker.
      const cancelled = (): void => {
        // After a cancel RabbitMQ 4.3 keeps the consumer registered, so the channel cannot be used again.
        const error = connectionLost(`The broker cancelled the consumer of "${queue}", as when a queue is deleted`)
        attempt(() => closeBecause(error)).catch(() => {})
      }
      const start = (): Promise<unknown> => {
        consumers.set(tag, onMessage)
        return channel.consume(queue, cancelled, { consumerTag: tag })
      }
      return Effect.andThen(
        call(() => channel.prefetch(prefetch)),
        Effect.asVoid(call(start))
      )
    },
    cancel: (tag) =>
      Effect.map(
        call(() => channel.cancel(tag)),
        () => void consumers.delete(tag)
      ),
    settle: (settlements) => {
      if (ended === undefined) writer.settle(number, settlements)
    },
    close: goodbye(() => closeBecause(connectionLost("The channel was closed")))
  }
}
