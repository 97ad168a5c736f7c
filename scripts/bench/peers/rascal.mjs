import rascal from "rascal"
import { after, handle, limit } from "./plumbing.mjs"

const keyed = (names, value) => Object.fromEntries(names.map((name) => [name, value(name)]))

export const connect = async (url, { forwardTo, inFlight, prefetch, queues }) => {
  const all = forwardTo === undefined ? queues : [...queues, forwardTo]
  const vhost = {
    connection: { url, socketOptions: { noDelay: true } },
    // A publish keeps its channel until the confirm, so the default pool of five would allow five in flight.
    publicationChannelPools: { confirmPool: { max: Math.min(256, inFlight ?? prefetch) } },
    queues: keyed(all, () => ({ assert: false })),
    publications: keyed(all, (queue) => ({ queue })),
    subscriptions: keyed(queues, (queue) => ({ queue, prefetch }))
  }
  const broker = await rascal.BrokerAsPromised.create(rascal.withDefaultConfig({ vhosts: { "/": vhost } }))
  broker.on("error", () => {})
  return {
    consume: async (work) => {
      const run = limit(work.concurrency, (value) => handle(work, value))
      const settle = (ackOrNack) =>
        forwardTo === undefined
          ? ackOrNack()
          : ackOrNack(new Error("storage is down"), { strategy: "forward", publication: forwardTo })
      const subscription = await broker.subscribe(work.queue)
      subscription.on("error", () => {})
      subscription.on("message", (_, content, ackOrNack) => after(run(content), () => settle(ackOrNack)))
    },
    sender: (queue) => async (value) => {
      const publication = await broker.publish(queue, value)
      await new Promise((resolve, reject) => publication.on("success", resolve).on("error", reject))
    },
    close: () => broker.shutdown()
  }
}
