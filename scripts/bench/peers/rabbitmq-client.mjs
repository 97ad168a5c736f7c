import { once } from "node:events"
import { Connection } from "rabbitmq-client"
import { handle, retryHeaders } from "./plumbing.mjs"

export const connect = async (url) => {
  const connections = [0, 1].map(() => new Connection({ url, noDelay: true }).on("error", () => {}))
  await Promise.all(connections.map((connection) => connection.onConnect()))
  const publisher = connections[1].createPublisher({ confirm: true })
  const consumers = []
  return {
    consume: async (work) => {
      const { concurrency, forwardTo, prefetch, queue } = work
      const options = { queue, queueOptions: { passive: true }, concurrency, qos: { prefetchCount: prefetch } }
      // The client parses a body whose content type is JSON.
      const consumer = connections[0].createConsumer(options, async ({ body, headers, messageId, timestamp }) => {
        await handle(work, body)
        if (forwardTo === undefined) return
        const copy = { routingKey: forwardTo, durable: true, mandatory: true, messageId, timestamp }
        await publisher.send({ ...copy, headers: retryHeaders(headers) }, body)
      })
      consumers.push(consumer.on("error", () => {}))
      await once(consumer, "ready")
    },
    sender: (queue) => (value) => publisher.send({ routingKey: queue, durable: true, mandatory: true }, value),
    close: async () => {
      await Promise.all([publisher, ...consumers].map((part) => part.close()))
      await Promise.all(connections.map((connection) => connection.close()))
    }
  }
}
