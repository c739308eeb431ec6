import 'reflect-metadata'
import { ThrottlerStorageRedisService } from '@nest-lab/throttler-storage-redis'
import { Controller, Get, Module, UseGuards } from '@nestjs/common'
import { NestFactory, Reflector } from '@nestjs/core'
import { Throttle, ThrottlerGuard } from '@nestjs/throttler'
import { nestThrottlerStorage } from '../../../dist/adapters.js'
import { APART, DEFAULTS, setsOf } from './nest-options.js'
import { serve } from './serve.js'

await serve(async (kind, { engine, deadline }) => {
  const storage =
    kind === 'hotlane' ? nestThrottlerStorage(engine, 'api') : new ThrottlerStorageRedisService(process.argv[2])
  class Routes {}
  for (const [name, { others = [], route, module, ...options }] of Object.entries({ ...setsOf(deadline), ...APART })) {
    const throttlers = [options, ...others].map((each) => ({ ...DEFAULTS, ...each }))
    const guard = new ThrottlerGuard({ ...module, throttlers }, storage, new Reflector())
    await guard.onModuleInit()
    Routes.prototype[name] = { [name]: () => 'ok' }[name]
    const method = [Routes.prototype, name, Object.getOwnPropertyDescriptor(Routes.prototype, name)]
    for (const decorate of [Get(name), UseGuards(guard), Throttle(route ? { default: route } : {})]) decorate(...method)
  }
  Controller()(Routes)
  class App {}
  Module({ controllers: [Routes] })(App)
  const app = await NestFactory.create(App, { logger: false })
  app.set('trust proxy', 'loopback')
  await app.listen(0, '127.0.0.1')
  return app.getUrl()
})
