/** Tests publishers and consumers without RabbitMQ. */
export * as MemoryBroker from "./MemoryBroker.ts"
