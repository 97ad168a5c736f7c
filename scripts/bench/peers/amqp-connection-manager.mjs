import amqp from "amqp-connection-manager"
import { after, handle, limit } from "./plumbing.mjs"

const confirmed = { persistent: true, mandatory: true, contentType: "application/json" }

export const connect = async (url) => {
  const [consuming, publishing] = [0, 1].map(() => amqp.connect([url], { connectionOptions: { noDelay: true } }))
  const publisher = publishing.createChannel({ json: true })
  await Promise.all([publisher.waitForConnect(), consuming.connect()])
  return {
    consume: async (work) => {
      const channel = consuming.createChannel({ confirm: false })
      const run = limit(work.concurrency, (value) => handle(work, value))
      await channel.waitForConnect()
      await channel.consume(
        work.queue,
        (message) => after(run(JSON.parse(message.content.toString())), () => channel.ack(message)),
        { prefetch: work.prefetch }
      )
    },
    sender: (queue) => (value) => publisher.sendToQueue(queue, value, confirmed),
    close: () => Promise.all([consuming.close(), publishing.close()])
  }
}
