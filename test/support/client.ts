import { type ConfirmChannel, connect, type GetMessage, type Options } from "amqplib"
import { Effect } from "effect"

export interface TakenMessage extends GetMessage {
  readonly text: string
}

const toBytes = (body: unknown): Buffer =>
  body instanceof Uint8Array ? Buffer.from(body) : Buffer.from(typeof body === "string" ? body : JSON.stringify(body))

/**
 * Plain amqplib, standing for another program on the same broker. Each operation has a connection of its own, so the
 * client survives restarts and forced closes, and is not among the connections that a test counts.
 */
export const plainClient = (url: string) => {
  /** Runs any amqplib calls on a confirm channel. What is left unacked goes back to its queue. */
  const withChannel = <A>(use: (channel: ConfirmChannel) => Promise<A>): Effect.Effect<A> =>
    Effect.promise(async () => {
      const connection = await connect(url, { noDelay: true, clientProperties: { connection_name: "plain client" } })
      // The pending call rejects too, but only the event has the broker's reason.
      let reason: unknown
      connection.on("error", (error) => (reason ??= error))
      try {
        const channel = await connection.createConfirmChannel()
        channel.on("error", (error) => (reason ??= error))
        const result = await use(channel)
        // Closing only the connection would drop acks that are not yet flushed.
        await channel.close()
        return result
      } catch (error) {
        throw reason ?? error
      } finally {
        await connection.close().catch(() => {})
      }
    })

  /** Publishes persistently and waits for the confirms. Bytes and strings go as they are, anything else as JSON. */
  const publishTo = (
    exchange: string,
    routingKey: string,
    bodies: Iterable<unknown>,
    options: Options.Publish | ((index: number) => Options.Publish) = {}
  ) =>
    withChannel(async (channel) => {
      let returned = 0
      channel.on("return", () => returned++)
      Array.from(bodies).forEach((body, index) => {
        const own = typeof options === "function" ? options(index) : options
        channel.publish(exchange, routingKey, toBytes(body), { persistent: true, mandatory: true, ...own })
      })
      await channel.waitForConfirms()
      if (returned > 0) throw new Error(`No queue took ${returned} messages sent to "${exchange}" as "${routingKey}"`)
    })

  const publishAll = (queue: string, bodies: Iterable<unknown>, options?: Parameters<typeof publishTo>[3]) =>
    publishTo("", queue, bodies, options)

  return {
    withChannel,
    publishTo,
    publishAll,
    publish: (queue: string, body: unknown, options?: Options.Publish) => publishAll(queue, [body], options),
    declareQueue: (queue: string, args: Record<string, unknown> = {}) =>
      withChannel((channel) => channel.assertQueue(queue, { durable: true, arguments: args })),
    deleteQueue: (queue: string) => withChannel((channel) => channel.deleteQueue(queue)),
    /** Ready messages, as AMQP reports them. */
    depth: (queue: string) => withChannel(async (channel) => (await channel.checkQueue(queue)).messageCount),
    /** Removes and gives every ready message. */
    takeAll: (queue: string) =>
      withChannel(async (channel) => {
        const taken: Array<TakenMessage> = []
        for (let message; (message = await channel.get(queue, { noAck: true }));) {
          taken.push({ ...message, text: message.content.toString() })
        }
        return taken
      })
  }
}
