// A consumer's options from the environment, over those of the code.
import type * as Config from "effect/Config"
import type * as Consumer from "../../Consumer.ts"
import { fromVariables, lookUp } from "./environment.ts"
import * as Values from "./values.ts"

const variables = ["RABBITMQ_CONSUMER_CONCURRENCY", "RABBITMQ_PREFETCH_COUNT", "RABBITMQ_CONSUMER_TAG"]

/** AMQP's prefetch count is 16 bits wide. */
const count = Values.integer(1, 65_535, 8)

export const consumerConfig = ({
  prefix,
  ...code
}: Consumer.Settings & { readonly prefix?: string | undefined } = {}): Config.Config<Consumer.Settings> =>
  fromVariables(prefix, variables, (levels) => ({
    ...code,
    concurrency: lookUp(levels, "RABBITMQ_CONSUMER_CONCURRENCY", count) ?? code.concurrency,
    prefetch: lookUp(levels, "RABBITMQ_PREFETCH_COUNT", count) ?? code.prefetch,
    consumerTag: lookUp(levels, "RABBITMQ_CONSUMER_TAG", Values.name("worker-1")) ?? code.consumerTag
  }))
