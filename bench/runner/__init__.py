"""The code that runs beside the devices. It needs only the standard library and torch.

supervisor -> lanes -> ranks; each rank runs one trial per case.
"""
