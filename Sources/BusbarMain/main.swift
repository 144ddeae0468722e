import Busbar

Application("busbar").run()
