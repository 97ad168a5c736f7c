import { AMQPSession } from "@cloudamqp/amqp-client"
import { handle, limit } from "./plumbing.mjs"

const confirmed = { deliveryMode: 2, mandatory: true, contentType: "application/json" }

export const connect = async (url) => {
  // It has no option for noDelay, but hands these to a plain socket too.
  const options = { tlsOptions: { noDelay: true } }
  const [consuming, publishing] = await Promise.all([0, 1].map(() => AMQPSession.connect(url, options)))
  return {
    consume: async (work) => {
      const queue = await consuming.queue(work.queue, { passive: true })
      const run = limit(work.concurrency, (value) => handle(work, value))
      await queue.subscribe({ prefetch: work.prefetch }, (message) => run(JSON.parse(message.bodyString())))
    },
    sender: async (name) => {
      const queue = await publishing.queue(name, { passive: true })
      return (value) => queue.publish(JSON.stringify(value), confirmed)
    },
    close: () => Promise.all([consuming.stop(), publishing.stop()])
  }
}
