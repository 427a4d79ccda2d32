"""The code that runs beside the devices. It needs only the standard library and torch.

`supervisor` decides what runs and for how long, `launch` starts ranks and carries their messages,
and `rank` calls the provider and judges it. The modules beside them are shared by all three.
"""
